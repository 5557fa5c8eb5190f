#pragma once

// A backward pass in the middle of a trace, which becomes part of the traced math.

#include <set>

#include "ir/marks.h"

namespace jitfuse::autodiff {

/// From some marks of a traced graph down to others.
class InnerPass {
 public:
  InnerPass(ir::Graph& graph, std::vector<Id> outputs, std::vector<Id> inputs);

  /// Whether one input's gradient goes on to another.
  bool has_nested_inputs() const;
  /// All that the outputs depend on, wanted or not.
  const std::vector<Id>& variables() const { return variables_; }

  /// As `pull_back`, with a gradient for each output.
  std::vector<Value> run(const std::vector<Value>& gradients, bool differentiable, Guards& guards);
  /// Frees those of the `savers` that it has passed.
  void free(const std::set<Id>& savers);

 private:
  ir::Graph& graph_;
  std::vector<Id> outputs_;
  std::vector<Id> inputs_;
  std::vector<Id> history_;  ///< of the outputs, in ascending order
  std::vector<Id> variables_;
  std::set<Id> passed_;  ///< the nodes of that which lead to an input
};

}  // namespace jitfuse::autodiff
