#pragma once

// The node that stands for a part of a plan in autograd's graph.

#include <ATen/SavedTensorHooks.h>
#include <torch/csrc/autograd/function.h>

#include "plan/plan.h"

namespace jitfuse {

using Edges = std::vector<torch::autograd::Edge>;

/// While one lives, this thread's saved-tensor hooks see nothing.
class WithoutSavedTensorHooks : Noncopyable {
 public:
  WithoutSavedTensorHooks() : before_(at::SavedTensorDefaultHooks::set_tracing(true)) {}
  ~WithoutSavedTensorHooks() { at::SavedTensorDefaultHooks::set_tracing(before_); }

 private:
  bool before_;
};

/// Gives the results of a run their history, and saves what their gradients need. `edges` are those
/// that the plan's nodes inherits. Saved-tensor hooks run here, so what this throws is the user's.
void add_autograd_nodes(const AutogradNodes& autograd_nodes, const Frame& frame,
                        const Registers& registers, Edges edges = {});

/// False if eager's backward through `result` would only raise an error.
bool has_derivative(const at::Tensor& result);

/// Makes a stand-in require a gradient without being a leaf, so that it can be written to.
void give_some_history(const at::Tensor& stand_in);

}  // namespace jitfuse
