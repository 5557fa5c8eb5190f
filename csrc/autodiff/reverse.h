#pragma once

// Reverse-mode differentiation of the marked graph.

#include "autodiff/functions.h"

namespace jitfuse::autodiff {

/// The user's error, in eager's words.
struct GraphFreed : std::runtime_error {
  GraphFreed()
      : std::runtime_error(
            "Trying to backward through the graph a second time: the script's own call of "
            "torch.autograd.grad has freed it. Give that call retain_graph=True.") {}
};

/// Adds the backward pass of `function` to the tape. It takes a gradient for each output and gives
/// one for each input, in its dtype; `Value()` is none. Only the `wanted` ones are computed.
/// With `differentiable`, they depend on all that eager's would, if only with a slope of zero.
std::vector<Value> pull_back(Tape& tape, const Function& function,
                             const std::vector<Value>& gradients, const BitSet& wanted,
                             bool differentiable, Guards& guards);

/// A marked value that a rule reads for the gradient of one of its inputs.
struct Need {
  Id input = 0;
  Id value = 0;
};

/// Of the rule of node `id`. Derivatives of any order need no other values than those of the
/// function's body, since a rule's own arithmetic is always done again.
std::vector<Need> values_needed(Tape& tape, Id id, Guards& guards);

/// Whether the nodes of `graph` from `first` on have gradients.
bool can_differentiate(const ir::Graph& graph, Id first);

}  // namespace jitfuse::autodiff
