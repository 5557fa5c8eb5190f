#pragma once

#include <set>

#include "ir/program.h"

namespace jitfuse::schedule {

/// A node, and the coordinates at which it is evaluated.
struct Visit {
  Id node = 0;
  std::vector<Size> coordinates;

  friend std::strong_ordering operator<=>(const Visit& a, const Visit& b) = default;
};

/// The visits that `visit` makes to its operands. For a concatenation these are the pieces that
/// the coordinate can fall into, of which each point evaluates one. A reduction visits its operand
/// along the operand's own axes, and a matmul or a library step visits its own anywhere.
std::vector<Visit> operands_of(const ir::Graph& graph, const Visit& visit, const Guards& guards);

/// The same with every piece that some call could reach, and not only this one.
std::vector<Visit> operands_of(const ir::Graph& graph, const Visit& visit);

/// The distinct visits that `start` leads to, nearest first, up to a `limit`. It does not look
/// behind what `is_collective`, nor at what is `seen` already.
std::vector<Visit> reach(const ir::Graph& graph, const Visit& start, const Guards& guards,
                         std::set<Visit>& seen, size_t limit = SIZE_MAX);

/// The variables that stand for data-dependent coordinates are numbered from here, past any axis.
constexpr int kFirstDataVariable = 1 << 20;

/// The visit to piece number `piece` of a concatenation, which begins at `start`.
Visit visit_piece(const ir::Graph& graph, const Visit& visit, size_t piece, const Size& start);

/// Where each piece of a concatenation begins, and then where the last one ends.
std::vector<Size> piece_bounds(const ir::Graph& graph, const ir::Node& concat);

}  // namespace jitfuse::schedule
