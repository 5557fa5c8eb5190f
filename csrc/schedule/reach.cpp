#include "schedule/reach.h"

#include "ir/simplify.h"
#include "schedule/domain.h"

namespace jitfuse::schedule {

std::vector<Size> piece_bounds(const ir::Graph& graph, const ir::Node& concat) {
  std::vector<Size> bounds(1);
  for (const Id piece : concat.operands) {
    bounds.push_back(bounds.back() + graph[piece].shape[concat.axis()]);
  }
  return bounds;
}

Visit visit_piece(const ir::Graph& graph, const Visit& visit, size_t piece, const Size& start) {
  const ir::Node& concat = graph[visit.node];
  Visit inner{concat.operands[piece], visit.coordinates};
  Size& position = inner.coordinates[concat.axis()];
  position = graph[inner.node].shape[concat.axis()] == 1 ? Size(0) : position - start;
  return inner;
}

namespace {

/// `is_less` says whether one host expression is known to be less than another.
template <class Less>
std::vector<Visit> visit_operands(const ir::Graph& graph, const Visit& visit, const Less& is_less) {
  const ir::Node& node = graph[visit.node];
  std::vector<Visit> visits;
  if (node.op == Op::Reindex) {
    Visit& source = visits.emplace_back(Visit{node.operands[0], {}});
    for (const Size& index : node.indices) {
      source.coordinates.push_back(substitute(index, visit.coordinates));
    }
  } else if (reduces(node.op)) {
    Visit& source = visits.emplace_back(Visit{node.operands[0], visit.coordinates});
    for (const int axis : reduced_axes(graph, node)) {
      source.coordinates[axis] = Size::variable(axis, graph[source.node].shape[axis]);
    }
  } else if (node.op == Op::Gather) {
    for (const Id operand : node.operands) {
      visits.push_back({operand, visit.coordinates});
    }
    visits[0].coordinates.clear();
    for (int axis = 0; axis < std::ssize(node.indices); ++axis) {
      const int id = kFirstDataVariable + 32 * visit.node + axis;
      visits[0].coordinates.push_back(is_indexed(node, axis)
                                          ? Size::variable(id, node.indices[axis])
                                          : substitute(node.indices[axis], visit.coordinates));
    }
  } else if (node.op == Op::Library || node.op == Op::Matmul || node.op == Op::Assembly) {
    for (const Id operand : node.operands) {
      Visit& anywhere = visits.emplace_back(Visit{operand, {}});
      for (const Size& extent : graph[operand].shape) {
        const auto axis = static_cast<int>(anywhere.coordinates.size());
        anywhere.coordinates.push_back(
            Size::variable(kFirstDataVariable + 32 * visit.node + axis, extent));
      }
    }
  } else if (node.op == Op::Scatter) {
    visits.push_back({node.operands[0], visit.coordinates});  // its update has other axes
  } else if (node.op == Op::Concat) {
    const Size& position = visit.coordinates[node.axis()];
    const auto below = upper_bound(position * -1);
    const auto above = upper_bound(position);
    const std::vector<Size> bounds = piece_bounds(graph, node);
    for (size_t piece = 0; piece < node.operands.size(); ++piece) {
      if (!(above && is_less(*above, bounds[piece])) &&
          !(below && is_less(bounds[piece + 1] - 1, *below * -1))) {
        visits.push_back(visit_piece(graph, visit, piece, bounds[piece]));
      }
    }
  } else {
    for (const Id operand : node.operands) {
      visits.push_back(graph[operand].shape.empty() ? Visit{operand, {}}
                                                    : Visit{operand, visit.coordinates});
    }
  }
  return visits;
}

}  // namespace

std::vector<Visit> operands_of(const ir::Graph& graph, const Visit& visit, const Guards& guards) {
  return visit_operands(
      graph, visit, [&](const Size& a, const Size& b) { return guards.hint(a) < guards.hint(b); });
}

std::vector<Visit> operands_of(const ir::Graph& graph, const Visit& visit) {
  return visit_operands(graph, visit,
                        [](const Size& a, const Size& b) { return is_nonnegative(b - a - 1); });
}

std::vector<Visit> reach(const ir::Graph& graph, const Visit& start, const Guards& guards,
                         std::set<Visit>& seen, size_t limit) {
  std::vector<Visit> found;
  if (seen.insert(start).second) {
    found.push_back(start);
  }
  for (size_t next = 0; next < std::min(found.size(), limit); ++next) {
    if (is_collective(graph[found[next].node])) {
      continue;
    }
    for (Visit& inner : operands_of(graph, found[next], guards)) {
      if (seen.insert(inner).second) {
        found.push_back(std::move(inner));
      }
    }
  }
  return found;
}

}  // namespace jitfuse::schedule
