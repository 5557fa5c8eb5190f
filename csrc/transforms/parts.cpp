#include "transforms/parts.h"

#include <algorithm>
#include <numeric>

#include "ir/simplify.h"
#include "schedule/rounding.h"
#include "support/error.h"

namespace jitfuse::transforms {
namespace {

using ir::Atom;
using schedule::divide_up;

/// One division makes no more boxes.
constexpr int64_t kMostPhases = 64;

/// `start + step * axis`, or only `start`.
struct Line {
  int64_t start = 0;
  int64_t step = 0;
  int axis = -1;
  std::optional<int64_t> count;
};

const Atom* axis_in(const ir::Term& term) {
  return term.factors.size() == 1 && term.factors[0]->kind == Atom::Kind::Variable
             ? term.factors.data()
             : nullptr;
}

std::optional<Line> as_line(const Size& index) {
  Line line{index.constant_term()};
  for (const ir::Term& term : index.terms()) {
    if (term.factors.empty()) {
      continue;
    }
    const Atom* axis = axis_in(term);
    if (axis == nullptr || line.axis >= 0 || term.coefficient < 0) {
      return std::nullopt;
    }
    line = {line.start, term.coefficient, (*axis)->id, (*axis)->bound.constant()};
  }
  return line;
}

/// What brings `index` nearer to a line: the shortest axis fixed, or a division by a constant gone.
std::optional<Division> straighten(const Size& index) {
  std::optional<Division> best;
  const auto offer = [&](Division division, int64_t boxes) {
    const bool better =
        !best || (division.kind == Division::Kind::Interleave &&
                  (best->kind == Division::Kind::Cut || division.number < best->number));
    if (better && boxes > 1 && boxes <= kMostPhases) {
      best = division;
    }
  };
  index.mentions([&](const Atom& atom) {
    const bool divides = atom->kind == Atom::Kind::Quotient || atom->kind == Atom::Kind::Remainder;
    const auto line = divides && atom->bound.constant() ? as_line(atom->operand) : std::nullopt;
    if (!line || line->axis < 0) {
      return false;
    }
    const int64_t divisor = atom->bound.constant_term();
    const int64_t period = divisor / std::gcd(divisor, line->step);
    if (line->count && *line->count * line->step < period * divisor) {
      const int64_t first =
          divide_up(divisor - ir::floor_remainder(line->start, divisor), line->step);
      offer({line->axis, Division::Kind::Cut, first},
            first < *line->count ? divide_up(*line->count * line->step, divisor) + 1 : 0);
    } else {
      offer({line->axis, Division::Kind::Interleave, period}, period);
    }
    return false;
  });
  if (!best) {
    index.mentions([&](const Atom& atom) {
      if (const auto extent = atom->bound.constant();
          extent && atom->kind == Atom::Kind::Variable) {
        offer({atom->id, Division::Kind::Interleave, *extent}, *extent);
      }
      return false;
    });
  }
  return best;
}

bool holds(const Box::Run& run, int64_t position) {
  const int64_t distance = position - run.start;
  return distance >= 0 && distance % run.step == 0 &&
         distance / run.step < run.count.constant().value_or(INT64_MAX);
}

/// How to divide `line`, whose start is in `run`, unless all of it is.
OrDivision<std::monostate> confine(const Line& line, const Box::Run& run) {
  if (line.axis < 0) {
    return {};
  }
  const auto count = run.count.constant();
  if (count && !line.count) {
    return Indivisible{};
  }
  if (count == 1 && line.count <= kMostPhases) {
    return Division{line.axis, Division::Kind::Interleave, line.count.value()};
  }
  const bool in_step = line.step % run.step == 0;
  if (count) {
    const int64_t end = run.start + run.step * *count - (in_step ? run.step - 1 : 0);
    if (const int64_t inside = divide_up(end - line.start, line.step); inside < line.count) {
      return Division{line.axis, Division::Kind::Cut, inside};
    }
  }
  if (in_step) {
    return {};
  }
  return Division{line.axis, Division::Kind::Interleave, run.step / std::gcd(run.step, line.step)};
}

}  // namespace

Box Box::all_of(const Shape& shape) {
  Box box;
  for (const Size& extent : shape) {
    box.runs.push_back({.count = extent});
  }
  return box;
}

std::vector<int> Box::axes() const {
  std::vector<int> axes = ir::natural_order(runs.size());
  std::erase_if(axes, [&](int axis) { return runs[axis].count == 1; });
  return axes;
}

Shape Box::shape() const {
  Shape shape;
  for (const int axis : axes()) {
    shape.push_back(runs[axis].count);
  }
  return shape;
}

std::vector<Size> Box::coordinates() const {
  std::vector<Size> coordinates;
  int next = 0;
  for (const auto& [start, step, count] : runs) {
    coordinates.push_back(count == 1 ? start : start + step * Size::variable(next++, count));
  }
  return coordinates;
}

std::vector<Box> Box::divided(const Division& division) const {
  const int axis = axes().at(division.axis);
  const auto& [start, step, count] = runs[axis];
  const int64_t number = division.number;
  std::vector<Box> boxes;
  const auto add = [&](Run run) {
    run.step = run.count == 1 ? 1 : run.step;
    boxes.emplace_back(*this).runs[axis] = std::move(run);
  };
  if (division.kind == Division::Kind::Cut && count.constant()) {
    add({start, step, number});
    add({start + step * number, step, count - number});
  } else if (division.kind == Division::Kind::Interleave &&
             (count.constant() || remainder(count, number) == 0)) {
    for (int64_t phase = 0; phase < std::min(number, count.constant().value_or(number)); ++phase) {
      add({start + step * phase, step * number, ceil_quotient(count - phase, number)});
    }
  }
  return boxes;
}

Parts::Parts(Shape shape, std::vector<Part> parts)
    : shape_(std::move(shape)),
      parts_(std::move(parts)),
      divided_(ir::natural_order(shape_.size())) {
  std::erase_if(divided_, [&](int axis) {
    return std::ranges::all_of(
        parts_, [&](const Part& part) { return part.box.runs[axis].count == shape_[axis]; });
  });
  for (size_t at = 0; at < parts_.size(); ++at) {
    std::vector<int64_t> first;
    for (const int axis : divided_) {
      first.push_back(parts_[at].box.runs[axis].start);
    }
    firsts_.emplace(std::move(first), at);
  }
}

auto Parts::holder_of(const std::vector<int64_t>& element) const -> const Part& {
  if (const auto found = firsts_.find(element); found != firsts_.end()) {
    return parts_[found->second];
  }
  const auto found = std::ranges::find_if(parts_, [&](const Part& part) {
    auto position = element.begin();
    return std::ranges::all_of(divided_,
                               [&](int axis) { return holds(part.box.runs[axis], *position++); });
  });
  ensure(found != parts_.end(), "no part of a tensor has one of its elements");
  return *found;
}

auto Parts::locate(const std::vector<Size>& coordinates) const -> OrDivision<Place> {
  std::vector<Line> lines;
  std::vector<int64_t> first;
  for (const int axis : divided_) {
    const auto line = as_line(coordinates[axis]);
    if (!line) {
      const auto division = straighten(coordinates[axis]);
      return division ? OrDivision<Place>(*division) : Indivisible{};
    }
    first.push_back(lines.emplace_back(*line).start);
  }
  const auto& [box, value] = holder_of(first);
  std::vector<Size> inner = coordinates;
  for (size_t at = 0; at < lines.size(); ++at) {
    const Box::Run& run = box.runs[divided_[at]];
    const auto obstacle = confine(lines[at], run);
    if (const auto* division = std::get_if<Division>(&obstacle)) {
      return *division;
    }
    if (std::holds_alternative<Indivisible>(obstacle)) {
      return Indivisible{};
    }
    inner[divided_[at]] = quotient(coordinates[divided_[at]] - run.start, run.step);
  }
  Place place{value};
  for (const int axis : box.axes()) {
    place.coordinates.push_back(inner[axis]);
  }
  return place;
}

Value Parts::assembled() const {
  const Value first = parts_[0].value;
  if (parts_.size() == 1) {
    return reshaped(first, shape_);
  }
  ir::Node node{.op = Op::Assembly, .dtype = first.dtype(), .shape = shape_};
  for (const auto& [box, value] : parts_) {
    node.operands.push_back(value.id);
    std::ranges::move(box.coordinates(), std::back_inserter(node.indices));
  }
  return {first.graph, first.graph->add(std::move(node))};
}

}  // namespace jitfuse::transforms
