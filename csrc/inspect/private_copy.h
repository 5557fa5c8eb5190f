#pragma once

#include "eager/tensors.h"

namespace jitfuse {

/// Values that can be written to without a trace: lists, dicts, objects and generators are new, and
/// so are tensors, which share memory with each other as the originals do.
struct PrivateCopy {
  /// `convert` gives what a whole storage becomes, as a tensor with one axis.
  PrivateCopy(const Stack& originals, const std::function<at::Tensor(const at::Tensor&)>& convert);

  Stack values;

  /// What the gradients of those tensors that require one arrive at.
  std::vector<at::Tensor> leaves;
};

/// The plain tensors in `values`, and in what those hold, in a fixed order.
std::vector<at::Tensor> all_tensors_in(const Stack& values);

}  // namespace jitfuse
