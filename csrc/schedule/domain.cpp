#include "schedule/domain.h"

#include <algorithm>
#include <utility>

#include "ir/simplify.h"

namespace jitfuse::schedule {
namespace {

Shape extents(const Shape& shape, std::span<const int> axes) {
  Shape picked;
  for (const int axis : axes) {
    picked.push_back(shape[axis]);
  }
  return picked;
}

std::vector<int> long_axes(const Shape& shape, std::vector<int> axes) {
  std::erase_if(axes, [&](int axis) { return shape[axis] == 1; });
  return axes;
}

}  // namespace

bool Domain::is_reduced(int axis) const {
  return std::ranges::find(reduced, axis) != reduced.end();
}

std::vector<int> Domain::kept() const {
  std::vector<int> axes = ir::natural_order(shape.size());
  std::erase_if(axes, [&](int axis) { return is_reduced(axis); });
  return axes;
}

Size Domain::rows() const { return product(shape, kept()); }

Size Domain::length() const { return product(shape, reduced); }

Domain Domain::across() const { return {shape, long_axes(shape, kept())}; }

bool Domain::repeats(const Shape& other) const {
  constexpr int kMostPieces = 4;  // an LSTM's gates; each piece computes the result again
  if (scans || reduced.size() != 1 || other.size() != shape.size() || other[reduced[0]] == 1) {
    return false;
  }
  Shape whole = other;
  const Size piece = expand(std::exchange(whole[reduced[0]], shape[reduced[0]]));
  for (int pieces = 2; pieces <= kMostPieces && whole == shape; ++pieces) {
    if (piece == quotient(expand(shape[reduced[0]]), pieces)) {
      return true;
    }
  }
  return false;
}

std::optional<std::vector<Size>> Domain::coordinates_of(const Shape& other) const {
  if (repeats(other)) {
    std::vector<Size> coordinates = axes_of(shape);
    coordinates[reduced[0]] = remainder(coordinates[reduced[0]], other[reduced[0]]);
    return coordinates;
  }
  const bool whole = product(other) == product(shape);
  if (!whole && (scans || product(other) != rows())) {
    return std::nullopt;
  }
  const std::vector<int> ours = long_axes(shape, whole ? ir::natural_order(shape.size()) : kept());
  const std::vector<int> theirs = long_axes(other, ir::natural_order(other.size()));
  const std::vector<Size> axes = axes_of(shape);
  if (extents(shape, ours) != extents(other, theirs)) {
    return unravel(dot(axes, dense_strides(shape, ours)), other, theirs);
  }
  std::vector<Size> coordinates(other.size());
  for (size_t at = 0; at < ours.size(); ++at) {
    coordinates[theirs[at]] = axes[ours[at]];
  }
  return coordinates;
}

bool Domain::varies(std::span<const Size> coordinates) const {
  return std::ranges::any_of(coordinates, [&](const Size& coordinate) {
    return coordinate.mentions([&](const ir::Atom& atom) {
      return atom->kind == ir::Atom::Kind::Variable && is_reduced(atom->id);
    });
  });
}

Domain domain_of(const ir::Graph& graph, const ir::Node& node) {
  if (node.op == Op::Matmul) {
    return {.shape = node.shape, .is_matmul = true};
  }
  const bool scans = node.op == Op::CumSum;
  return {graph[node.operands[0]].shape,
          scans ? std::vector{node.axis()} : reduced_axes(graph, node), scans};
}

std::optional<Domain> domain_of(const ir::Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    if (has_domain(graph[id])) {
      return domain_of(graph, graph[id]);
    }
  }
  return std::nullopt;
}

}  // namespace jitfuse::schedule
