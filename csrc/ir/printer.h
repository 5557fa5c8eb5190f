#pragma once

#include "ir/program.h"

namespace jitfuse::ir {

/// None of these assumes that what it prints is valid.
std::ostream& operator<<(std::ostream& out, const Node& node);
std::ostream& operator<<(std::ostream& out, const Store& store);

/// A value as one expression, down to `depth` operands: `add(exp(load b0 [i0]), constant 1)`.
struct Inline {
  const Graph& graph;
  Id id = 0;
  int depth = 8;
};
std::ostream& operator<<(std::ostream& out, const Inline& value);

/// A program with more than it needs.
struct Listing {
  const Program& program;
  bool with_unused = false;
  std::function<std::string(Id)> note;  ///< lines to put under a node
};
std::ostream& operator<<(std::ostream& out, const Listing& listing);

/// Prints what the stores need:
///
///   Inputs:
///     b0 : f32[s0]
///   Outputs:
///     b1 = t1 in order (0)
///   %kernel_math {
///     t0 = load b0 [i0] : f32[s0]
///     t1 = exp t0 : f32[s0]
///   }
std::ostream& operator<<(std::ostream& out, const Program& program);

}  // namespace jitfuse::ir
