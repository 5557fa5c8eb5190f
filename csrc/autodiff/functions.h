#pragma once

#include "autodiff/tape.h"

namespace jitfuse::autodiff {

/// The mark of a tensor that a pass gives out, and through which gradients can flow.
struct Output {
  ir::Id value = 0;
  /// Otherwise the user has only a view of it, and cannot take a gradient with respect to it.
  bool visible = true;
};

/// One node of autograd's graph. Its ids are of the marked graph.
struct Function {
  std::vector<ir::Id> outputs;
  /// Variables, outputs of earlier functions, and inputs of the function that this is a gradient
  /// of.
  std::vector<ir::Id> inputs;
  std::vector<ir::Id> body;    ///< what gradients flow through between those, in ascending order
  std::vector<ir::Id> shared;  ///< the part of that which several visible outputs depend on

  // Filled in by `choose_saved`.
  std::vector<int> saved;  ///< buffers
  Homes homes;             ///< the plain values that some of them hold
  /// Eager could run backward from one output after the other, because what they share saves
  /// nothing.
  bool serves_outputs_in_turn = false;
};

/// Groups the outputs of one pass into functions, in an order in which inputs come first. Each
/// visible output keeps its place in the graph, and those that share nothing stay apart:
///
///   t = exp(x);  a = sin(t);  b = cos(t);  c = a * y;  d = -y   =>   {a, b}  {d}  {c}
///
/// Gradients end at variables and at the `outside` marks.
std::vector<Function> group_outputs(const ir::Graph& marked, const std::vector<Output>& outputs,
                                    const std::vector<ir::Id>& outside);

}  // namespace jitfuse::autodiff
