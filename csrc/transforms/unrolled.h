// Finds the steps of an unrolled loop in a graph.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace jitfuse::transforms {

/// One node for each step, in the order in which they run.
using Track = std::vector<Id>;

struct UnrolledLoop {
  std::vector<Track> body;  ///< what later steps need of each; operands come first
  /// For each node of the graph, whether it needs a step, and so cannot be computed before them.
  std::vector<bool> follows;
};

/// Each track has the matmuls with one weight, as far as each needs the one before.
std::vector<Track> find_repeated_matmuls(const ir::Graph& graph);

/// The longest run of steps around the middle one of `matmuls` that are all alike.
std::optional<UnrolledLoop> find_loop(const ir::Graph& graph, const Track& matmuls);

}  // namespace jitfuse::transforms
