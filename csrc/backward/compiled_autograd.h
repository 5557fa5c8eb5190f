#pragma once

#include <torch/csrc/autograd/function.h>

#include "eager/tensors.h"

namespace jitfuse {

/// Puts a call of a node into compiled autograd's graph, which treats it as opaque. That graph also
/// serves later nodes of the same kind, so one of its inputs says which node is meant.
class LateCall : Noncopyable {
 public:
  using Apply = std::function<Tensors(const torch::autograd::Node&, Tensors)>;

  ~LateCall();

  /// For `compiled_args` of the `node` that has this as a member.
  void collect(torch::autograd::CompiledNodeArgs& arguments, int kind,
               const torch::autograd::Node* node);
  /// For its `apply_with_saved`.
  Tensors trace(torch::autograd::SwapSavedVariables& saved, const torch::autograd::Node& node,
                const Tensors& gradients, Apply apply);

 private:
  at::Tensor address_;  ///< of the node, and 0 once that is gone
};

}  // namespace jitfuse
