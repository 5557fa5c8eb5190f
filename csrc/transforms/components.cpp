#include "transforms/components.h"

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/domain.h"
#include "schedule/reach.h"
#include "transforms/folding.h"
#include "transforms/parts.h"

namespace jitfuse::transforms {
namespace {

/// From so many elements on, an axis is one for threads to spread along.
constexpr int64_t kFewestChannels = 16;
constexpr size_t kMostParts = 2048;
/// Of those that have no channels. More would be channels that a thread takes one by one.
constexpr int kMostThinParts = 64;

bool is_short(const Size& extent) {
  const int64_t length = extent.constant_term();
  return extent.constant() && 1 < length && length < kFewestChannels;
}

bool has_batch_and_channels(const ir::Node& node, const Guards& guards) {
  return (node.dtype == DType::F32 || node.dtype == DType::F64) &&
         std::ranges::count_if(node.shape, [&](const Size& extent) {
           return guards.hint(extent) >= kFewestChannels;
         }) >= 2;
}

bool is_elementwise(const ir::Node& node) {
  return info(node.op).operands > 0 && node.op != Op::Reindex && node.op != Op::Scatter &&
         !schedule::is_collective(node);
}

/// A divisor that takes a short axis out of one that has been merged with the channels.
std::optional<Division> merged_short_axis(const std::vector<Size>& indices) {
  std::optional<Division> found;
  for (const Size& index : indices) {
    index.mentions([&](const ir::Atom& atom) {
      const ir::Atom* axis = atom->operand.atom();
      if (atom->kind == ir::Atom::Kind::Remainder && is_short(atom->bound) && axis != nullptr &&
          (*axis)->kind == ir::Atom::Kind::Variable && (*axis)->bound.constant()) {
        found = {(*axis)->id, Division::Kind::Interleave, atom->bound.constant_term()};
      }
      return false;
    });
  }
  return found;
}

std::vector<Size> substituted(std::vector<Size> indices, const std::vector<Size>& coordinates) {
  for (Size& index : indices) {
    index = substitute(index, coordinates);
  }
  return indices;
}

class Splitter {
 public:
  Splitter(const ir::Program& program, const Guards& guards)
      : old_(program.graph),
        guards_(guards),
        result_{{}, program.buffers, program.stores},
        wholes_(old_.size(), -1),
        parts_(old_.size()),
        stages_(old_.size()),
        users_(old_.size()) {
    const std::vector<bool> live = live_nodes(program);
    for (Id id = 0; id < old_.size(); ++id) {
      for (const Id operand : live[id] ? old_[id].operands : std::vector<Id>()) {
        ++users_[operand];
      }
    }
    for (const ir::Store& store : program.stores) {
      ++users_[store.value];
    }
  }

  ir::Program run() {
    for (Id id = 0; id < old_.size(); ++id) {
      if (users_[id] > 0) {
        copy(id);
      }
    }
    for (ir::Store& store : result_.stores) {
      store.value = whole(store.value).id;
    }
    return std::move(result_);
  }

 private:
  using Outcome = OrDivision<Value>;

  void copy(Id id) {
    ir::Node node = old_[id];
    for (const Id operand : node.operands) {
      stages_[id] = std::max(stages_[id], stages_[operand]);
    }
    stages_[id] += node.op == Op::Library || node.op == Op::Scatter ? 1 : 0;
    if (splits(node)) {
      ir::Origin origin = origin_of(node);
      origin.order.clear();
      graph_.set_origin(std::move(origin));
      const auto compute = [&](const Box& box) { return component(id, box); };
      if (auto parts = cover(Box::all_of(node.shape), compute)) {
        parts_[id].emplace(node.shape, std::move(*parts));
        return;
      }
    }
    for (Id& operand : node.operands) {
      operand = whole(operand).id;
    }
    wholes_[id] = graph_.add(std::move(node));
  }

  bool splits(const ir::Node& node) const {
    const auto is_split = [&](Id id) {
      return parts_[id] || (puts(old_[id].op) && parts_[old_[id].operands[0]]);
    };
    if (!is_elementwise(node) && node.op != Op::Reindex && node.op != Op::Concat &&
        node.op != Op::Gather && node.op != Op::Scatter && node.op != Op::Sum) {
      return false;
    }
    if (std::ranges::any_of(node.operands, is_split)) {
      return true;
    }
    if (node.op == Op::Concat) {
      const auto is_skipped = [&](Id id) {
        return old_[source_of(old_, id)].has(ir::Zero::Skipped);
      };
      const auto is_thin = [&](Id id) {
        const Size& extent = old_[id].shape[node.axis()];
        return extent == 1 || is_short(extent);
      };
      return std::ranges::any_of(node.operands, is_skipped) ||
             (std::ranges::all_of(node.operands, is_thin) &&
              has_batch_and_channels(old_[node.operands[0]], guards_));
    }
    return has_batch_and_channels(node, guards_) &&
           (node.op == Op::Reindex
                ? merged_short_axis(node.indices).has_value()
                : is_elementwise(node) && std::ranges::any_of(node.shape, is_short));
  }

  /// Divides `all` until `compute` gives a value for each box.
  template <class Compute>
  std::optional<std::vector<Parts::Part>> cover(Box all, const Compute& compute) {
    std::vector<Parts::Part> parts;
    int thin_parts = 0;
    for (std::vector pending{std::move(all)}; !pending.empty();) {
      Box box = std::move(pending.back());
      pending.pop_back();
      const Shape shape = box.shape();
      const auto thin = std::ranges::find_if(shape, is_short);
      const Outcome outcome = thin == shape.end()
                                  ? compute(box)
                                  : Division{static_cast<int>(thin - shape.begin()),
                                             Division::Kind::Interleave, thin->constant_term()};
      if (const auto* value = std::get_if<Value>(&outcome)) {
        thin_parts += has_batch_and_channels(graph_[value->id], guards_) ? 0 : 1;
        if (thin_parts > kMostThinParts) {
          return std::nullopt;
        }
        parts.push_back({std::move(box), *value});
        continue;
      }
      const auto* division = std::get_if<Division>(&outcome);
      const std::vector<Box> boxes = division ? box.divided(*division) : std::vector<Box>();
      if (boxes.empty() || parts.size() + pending.size() > kMostParts) {
        return std::nullopt;
      }
      pending.insert(pending.end(), boxes.rbegin(), boxes.rend());
    }
    return parts;
  }

  Value whole(Id id) {
    if (wholes_[id] < 0) {
      graph_.set_origin(origin_of(old_[id]));
      wholes_[id] = parts_[id].value().assembled().id;
    }
    return {&graph_, wholes_[id]};
  }

  /// The value of `id` that has the elements at `coordinates`. A whole one needs no division.
  OrDivision<Parts::Place> locate(Id id, std::vector<Size> coordinates) {
    auto place = parts_[id] ? parts_[id]->locate(coordinates) : Indivisible{};
    if (std::holds_alternative<Indivisible>(place)) {
      return Parts::Place{whole(id), std::move(coordinates)};
    }
    return place;
  }

  Outcome read(Id id, const Shape& shape, std::vector<Size> coordinates) {
    auto found = locate(id, std::move(coordinates));
    auto* place = std::get_if<Parts::Place>(&found);
    return place != nullptr ? Outcome(reindex(place->value, shape, std::move(place->coordinates)))
                            : std::get<Division>(found);
  }

  /// Gives each of the `operands` at the elements of `box`, or else how to divide that.
  std::optional<Division> read_all(std::span<Id> operands, const Box& box) {
    const Shape shape = box.shape();
    const std::vector<Size> coordinates = box.coordinates();
    for (Id& operand : operands) {
      const Outcome found =
          old_[operand].shape.empty() ? whole(operand) : read(operand, shape, coordinates);
      if (const auto* division = std::get_if<Division>(&found)) {
        return *division;
      }
      operand = std::get<Value>(found).id;
    }
    return std::nullopt;
  }

  Outcome component(Id id, const Box& box) {
    const ir::Node& node = old_[id];
    switch (node.op) {
      case Op::Reindex: {
        std::vector<Size> coordinates = substituted(node.indices, box.coordinates());
        const auto division = merged_short_axis(coordinates);
        return division ? *division : read(node.operands[0], box.shape(), std::move(coordinates));
      }
      case Op::Concat:
        return of_concat(node, box);
      case Op::Gather:
        return of_gather(node, box);
      case Op::Scatter:
        return of_scatter(node, box);
      case Op::Sum:
        return of_sum(node, box);
      default:
        return of_elementwise(node, box);
    }
  }

  Outcome of_elementwise(const ir::Node& node, const Box& box) {
    ir::Node own{node.op, node.dtype, box.shape(), node.operands};
    // Within one operator, such as the gradient of a contraction, no rounding is eager's.
    for (size_t side = 0; own.op == Op::Add && is_floating(node.dtype) && side < 2; ++side) {
      const ir::Node& term = old_[node.operands[side]];
      if (term.op == Op::Mul && users_[node.operands[side]] == 1 && term.origin && node.origin &&
          term.origin->call == node.origin->call && node.origin->name.ends_with("_backward")) {
        own.op = Op::Fma;
        own.operands = {term.operands[0], term.operands[1], node.operands[1 - side]};
      }
    }
    const auto division = read_all(own.operands, box);
    return division ? Outcome(*division) : folder_.apply(std::move(own));
  }

  Outcome of_concat(const ir::Node& node, const Box& box) {
    std::vector<int64_t> bounds;
    for (const Size& bound : schedule::piece_bounds(old_, node)) {
      if (!bound.constant()) {
        return Indivisible{};
      }
      bounds.push_back(bound.constant_term());
    }
    std::vector<Size> coordinates = box.coordinates();
    Size& position = coordinates[node.axis()];
    const Box::Run& run = box.runs[node.axis()];
    const auto end = std::ranges::upper_bound(bounds, run.start);
    const int64_t inside = (*end - run.start + run.step - 1) / run.step;
    if (inside < run.count.constant_term()) {
      const std::vector<int> axes = box.axes();
      return Division{static_cast<int>(std::ranges::find(axes, node.axis()) - axes.begin()),
                      Division::Kind::Cut, inside};
    }
    position = position - *(end - 1);
    return read(node.operands[end - bounds.begin() - 1], box.shape(), std::move(coordinates));
  }

  Outcome of_gather(const ir::Node& node, const Box& box) {
    ir::Node own{Op::Gather, node.dtype, box.shape(), node.operands};
    if (const auto division = read_all(std::span(own.operands).subspan(1), box)) {
      return *division;
    }
    std::vector<Size> coordinates = substituted(node.indices, box.coordinates());
    for (int axis = 0; axis < std::ssize(coordinates); ++axis) {
      if (is_indexed(node, axis)) {
        coordinates[axis] = Size::variable(schedule::kFirstDataVariable + axis, 0);
      }
    }
    const auto found = locate(node.operands[0], coordinates);
    const auto* place = std::get_if<Parts::Place>(&found);
    if (place == nullptr) {
      const auto division = std::get<Division>(found);
      return division.axis < schedule::kFirstDataVariable ? Outcome(division) : Indivisible{};
    }
    own.operands[0] = place->value.id;
    unsigned indexed = 0;
    for (const Size& coordinate : place->coordinates) {
      const ir::Atom* atom = coordinate.atom();
      const int axis = atom != nullptr ? (*atom)->id - schedule::kFirstDataVariable : -1;
      indexed |= (axis >= 0 ? 1U : 0U) << own.indices.size();
      own.indices.push_back(axis >= 0 ? node.indices[axis] : coordinate);
    }
    own.attribute = ir::AxisBits(indexed);
    return std::popcount(indexed) == std::popcount(node.indexed_axes())
               ? Outcome(Value{&graph_, graph_.add(std::move(own))})
               : Indivisible{};
  }

  /// Each axis that data does not index must be one of the update's.
  Outcome of_scatter(const ir::Node& node, const Box& box) {
    const ir::Node& put = old_[node.operands[1]];
    Box source = Box::all_of(put.shape);
    std::map<int, int> targets;  // for such an axis of the update, that of this box's value
    const std::vector<int> kept = box.axes();
    for (int axis = 0; axis < std::ssize(node.shape); ++axis) {
      const ir::Atom* atom = put.indices[axis].atom();
      const auto own = static_cast<int>(std::ranges::find(kept, axis) - kept.begin());
      if (is_indexed(put, axis)) {
        if (box.runs[axis].count != node.shape[axis] || node.shape[axis] == 1) {
          return Indivisible{};
        }
      } else if (node.shape[axis] != 1) {
        if (atom == nullptr || (*atom)->kind != ir::Atom::Kind::Variable ||
            put.shape[(*atom)->id] != node.shape[axis] ||
            !targets.emplace((*atom)->id, own).second) {
          return Indivisible{};
        }
        source.runs[(*atom)->id] = box.runs[axis];
      }
    }
    const std::vector<int> axes = source.axes();
    ir::Node update{put.op, put.dtype, source.shape(), put.operands};
    if (const auto division = read_all(update.operands, source)) {
      const auto target = targets.find(axes[division->axis]);
      return target != targets.end()
                 ? Outcome(Division{target->second, division->kind, division->number})
                 : Indivisible{};
    }
    Id base = node.operands[0];
    if (const auto division = read_all({&base, 1}, box)) {
      return *division;
    }
    unsigned indexed = 0;
    for (const int axis : kept) {
      indexed |= (is_indexed(put, axis) ? 1U : 0U) << update.indices.size();
      update.indices.push_back(put.indices[axis]);
    }
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      if (const auto target = targets.find(axes[axis]); target != targets.end()) {
        update.indices[target->second] = Size::variable(axis, update.shape[axis]);
      }
    }
    update.attribute = ir::AxisBits(indexed);
    const Id updates = graph_.add(std::move(update));
    return Value{&graph_, graph_.add({Op::Scatter, node.dtype, box.shape(), {base, updates}})};
  }

  Outcome of_sum(const ir::Node& node, const Box& box) {
    const Id operand = node.operands[0];
    Box all = box;
    for (const int axis : reduced_axes(old_, node)) {
      all.runs[axis].count = old_[operand].shape[axis];
    }
    const std::vector<int> kept = box.axes();
    std::optional<Division> of_result;
    const auto terms = cover(all, [&](const Box& inner) -> Outcome {
      const Outcome found = read(operand, inner.shape(), inner.coordinates());
      const auto* division = std::get_if<Division>(&found);
      const auto axis = std::ranges::find(kept, division ? inner.axes()[division->axis] : -1);
      if (axis == kept.end()) {
        return found;
      }
      of_result = {static_cast<int>(axis - kept.begin()), division->kind, division->number};
      return Indivisible{};
    });
    if (!terms) {
      return of_result ? Outcome(*of_result) : Indivisible{};
    }
    std::optional<Value> total;
    for (const auto& [inner, value] : *terms) {
      const std::vector<int> axes = inner.axes();
      std::vector<int> reduced = ir::natural_order(axes.size());
      std::erase_if(reduced, [&](int at) { return std::ranges::count(kept, axes[at]) > 0; });
      const Value term = folder_.sum(value, reduced, stages_[operand]);
      total = total ? folder_.add(*total, term) : term;
    }
    return total.value();
  }

  const ir::Graph& old_;
  const Guards& guards_;
  ir::Program result_;
  ir::Graph& graph_ = result_.graph;
  Folder folder_{graph_};
  std::vector<Id> wholes_;
  std::vector<std::optional<Parts>> parts_;
  std::vector<int> stages_;  ///< the most library steps and scatters on a way to each node
  std::vector<int> users_;
};

template <class Test>
bool any_live_node(const ir::Program& program, const Test& test) {
  const std::vector<bool> live = live_nodes(program);
  for (Id id = 0; id < program.graph.size(); ++id) {
    if (live[id] && test(program.graph[id])) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool skips_zeros(const ir::Program& program) {
  return any_live_node(program, [](const ir::Node& node) { return node.has(ir::Zero::Skipped); });
}

bool has_shared_components(const ir::Program& program, const Guards& guards) {
  constexpr int64_t kFewestElements = 1 << 15;  // fewer are moved in no time, however they lie
  const ir::Graph& graph = program.graph;
  return any_live_node(program, [&](const ir::Node& node) {
    if ((node.op != Op::Mul && node.op != Op::Fma) || !has_batch_and_channels(node, guards) ||
        guards.hint(product(node.shape)) < kFewestElements) {
      return false;
    }
    return std::ranges::any_of(node.operands, [&](Id id) {
      if (graph[id].op != Op::Reindex && graph[id].op != Op::Load) {
        return false;
      }
      bool along_short = false;
      std::set<bool> along_long;
      for (const Size& axis : axes_of(graph[id].shape)) {
        const ir::Atom* variable = axis.atom();
        if (variable == nullptr) {
          continue;
        }
        const bool varies = std::ranges::any_of(
            graph[id].indices, [&](const Size& index) { return index.mentions(*variable); });
        along_short = along_short || (varies && is_short((*variable)->bound));
        if (guards.hint((*variable)->bound) >= kFewestChannels) {
          along_long.insert(varies);
        }
      }
      return along_short && along_long.size() == 2;
    });
  });
}

ir::Program split_components(const ir::Program& program, const Guards& guards) {
  return Splitter(program, guards).run();
}

}  // namespace jitfuse::transforms
