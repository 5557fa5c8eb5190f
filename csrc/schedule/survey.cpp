#include "schedule/survey.h"

#include <algorithm>
#include <numeric>

#include "ir/simplify.h"

namespace jitfuse::schedule {

using ir::Atom;

namespace {

/// The offset at `point`, with every data-dependent coordinate at 0.
int64_t offset_at(const Size& offset, const std::vector<int64_t>& point, const Guards& guards) {
  return guards.hint(rewrite(offset, [&](const Atom& atom) -> std::optional<Size> {
    if (atom->kind != Atom::Kind::Variable) {
      return atom->on_device ? std::nullopt : std::optional<Size>(guards.hint(Size(atom)));
    }
    return atom->id < std::ssize(point) ? point[atom->id] : 0;
  }));
}

Access describe(const ir::Node& load, const Visit& visit, const Shape& shape,
                const Guards& guards) {
  Access access{visit, substitute(load.indices[0], visit.coordinates), bytes(load.dtype)};
  // Strides are measured a third of the way in, away from padding and from where a roll wraps.
  std::vector<int64_t> point = guards.hints(shape);
  for (int64_t& coordinate : point) {
    coordinate = (coordinate - 1) / 3;
  }
  const int64_t here = offset_at(access.offset, point, guards);
  for (const Size& axis : axes_of(shape)) {
    int64_t& stride = access.strides.emplace_back();
    const Atom* variable = axis.atom();
    if (variable != nullptr && access.offset.mentions(*variable)) {
      std::vector<int64_t> next = point;
      ++next[(*variable)->id];
      stride = std::max<int64_t>(1, std::abs(offset_at(access.offset, next, guards) - here));
    } else if (variable != nullptr) {
      access.repeats *= guards.hint((*variable)->bound);
    }
  }
  access.start = offset_at(access.offset, {}, guards);
  access.aligned = access.start * access.bytes % kWidestAccess == 0;
  return access;
}

void note_concat(Survey& survey, const ir::Graph& graph, const Visit& visit, const Guards& guards) {
  const ir::Node& node = graph[visit.node];
  std::set<int> axes;
  visit.coordinates[node.axis()].mentions([&](const Atom& atom) {
    if (atom->kind == Atom::Kind::Variable) {
      axes.insert(atom->id);
    }
    return false;
  });
  if (axes.size() == 1) {
    int64_t& grain = survey.switched[*axes.begin()];
    for (const Size& bound : piece_bounds(graph, node)) {
      grain = std::gcd(grain, guards.hint(bound) * bytes(node.dtype));
    }
  }
}

}  // namespace

int64_t Survey::streamed_bytes() const {
  int64_t total = 0;
  for (const Access& load : loads) {
    total += load.streams() && (!domain || domain->varies({&load.offset, 1})) ? load.bytes : 0;
  }
  return total;
}

int work_of(const ir::Node& node) { return info(node.op).cost * slowness_of(node.dtype); }

Survey survey(const ir::Program& program, const Guards& guards) {
  const ir::Graph& graph = program.graph;
  Survey found{domain_of(graph)};
  std::set<Visit> counted;
  const auto walk = [&](const Visit& start, const Shape& shape) {
    for (const Visit& visit : reach(graph, start, guards, counted)) {
      const ir::Node& node = graph[visit.node];
      found.instructions += info(node.op).cost;
      found.work += work_of(node);
      if (node.op == Op::Load) {
        found.loads.push_back(describe(node, visit, shape, guards));
      } else if (node.op == Op::Concat) {
        note_concat(found, graph, visit, guards);
      }
    }
  };
  for (Id id = 0; id < graph.size(); ++id) {
    if (has_domain(graph[id])) {
      walk({graph[id].operands[0], axes_of(found.domain->shape)}, found.domain->shape);
    }
  }
  for (const ir::Store& store : program.stores) {
    const Shape& shape = graph[store.value].shape;
    if (!found.domain) {
      walk({store.value, axes_of(shape)}, shape);
    } else if (const auto coordinates = found.domain->coordinates_of(shape)) {
      walk({store.value, *coordinates}, found.domain->shape);
    }
  }
  return found;
}

std::vector<Access> loads_of(const ir::Graph& graph, Id value, const Guards& guards) {
  constexpr size_t kMostVisits = 256;  // an unsegmented graph can have exponentially many
  const Shape& shape = graph[value].shape;
  std::vector<Access> loads;
  std::set<Visit> seen;
  for (const Visit& visit : reach(graph, {value, axes_of(shape)}, guards, seen, kMostVisits)) {
    if (graph[visit.node].op == Op::Load) {
      loads.push_back(describe(graph[visit.node], visit, shape, guards));
    }
  }
  return loads;
}

std::vector<int> memory_order(const Shape& shape, std::span<const Access> loads) {
  std::vector<int> order = ir::natural_order(shape.size());
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  const auto largest = std::ranges::min_element(loads, [](const Access& a, const Access& b) {
    return std::pair(a.repeats, -a.bytes) < std::pair(b.repeats, -b.bytes);
  });
  if (largest != loads.end() && largest->streams()) {
    // An axis along which the load repeats keeps its place.
    const auto moves = [&](int axis) { return largest->strides[axis] != 0; };
    std::vector<int> sorted;
    std::ranges::copy_if(order, std::back_inserter(sorted), moves);
    std::ranges::stable_sort(sorted, std::greater<>(),
                             [&](int axis) { return largest->strides[axis]; });
    auto next = sorted.begin();
    for (int& axis : order) {
      axis = moves(axis) ? *next++ : axis;
    }
  }
  return order;
}

int widest_type(const ir::Program& program, const Survey& survey) {
  int widest = 1;
  for (const Access& load : survey.loads) {
    const bool per_row = survey.domain && !survey.domain->varies({&load.offset, 1});
    widest = std::max(widest, load.streams() && !per_row ? load.bytes : 1);
  }
  for (const ir::Store& store : program.stores) {
    const ir::Node& value = program.graph[store.value];
    const bool is_total = survey.domain && product(value.shape) != product(survey.domain->shape);
    widest = std::max(widest, is_total ? 1 : bytes(value.dtype));
  }
  return survey.domain && survey.streamed_bytes() == 0 ? std::max(widest, 4) : widest;
}

bool fits_32_bits(const Size& extent, Guards& guards) {
  constexpr int64_t kLimit =
      (int64_t{1} << 31) - (1 << 25);  // threads past the end form indices too
  return guards.less(extent, kLimit);
}

DType choose_index_type(const ir::Program& program, Guards& guards) {
  std::set<Size> extents;
  for (const ir::Buffer& buffer : program.buffers) {
    extents.insert(buffer.length);
  }
  for (Id id = 0; id < program.graph.size(); ++id) {
    extents.insert(product(program.graph[id].shape));
  }
  const bool fits = std::ranges::all_of(
      extents, [&](const Size& extent) { return fits_32_bits(extent, guards); });
  return fits ? DType::U32 : DType::U64;
}

}  // namespace jitfuse::schedule
