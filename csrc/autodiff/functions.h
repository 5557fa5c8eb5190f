#pragma once

#include "autodiff/paths.h"
#include "autodiff/tape.h"

namespace jitfuse::autodiff {

/// The mark of a tensor that a pass gives out, and through which gradients can flow.
struct Output {
  Id value = 0;
  /// Otherwise the user has only a view of it, and cannot take a gradient with respect to it.
  bool visible = true;
  /// The mark of the operator that made it, if eager's gradient of that reads this very tensor.
  std::optional<Id> reader;
};

/// One node of autograd's graph. Its ids are of the marked graph.
struct Function {
  std::vector<Output> outputs;
  /// Variables, outputs of earlier functions, and inputs and outputs of the function that this is a
  /// gradient of.
  std::vector<Id> inputs;
  std::vector<Id> body;  ///< what gradients flow through between those, in ascending order

  // Filled in by `choose_saved`.
  std::vector<int> saved;                 ///< buffers
  Homes homes;                            ///< the plain values that some of them hold
  std::map<Span, std::vector<Id>> reads;  ///< the plain values that the rules of each span read
  std::vector<BitSet> arrivals;           ///< for each input, the outputs whose gradients reach it
};

/// Groups the outputs of one pass into functions, in an order in which inputs come first. Each
/// visible output keeps its place in the graph, and those that share nothing stay apart:
///
///   t = exp(x);  a = sin(t);  b = cos(t);  c = a * y;  d = -y   =>   {a, b}  {d}  {c}
///
/// Gradients end at variables and at the `outside` marks.
std::vector<Function> group_outputs(const ir::Graph& marked, const std::vector<Output>& outputs,
                                    const std::vector<Id>& outside);

}  // namespace jitfuse::autodiff
