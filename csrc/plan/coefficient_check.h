#pragma once

#include "bytecode/bytecode.h"
#include "plan/host_word.h"

namespace jitfuse {

/// All that lies from a tensor's first element to its last, along one axis.
inline at::Tensor in_memory_order(const at::Tensor& tensor) {
  return tensor.as_strided({span_of(tensor)}, {1});
}

/// Compares the coefficients that a plan's kernels have built in with what the model holds now. A
/// write through `.data` leaves no other trace, so the device compares every element.
class CoefficientCheck {
 public:
  /// `values` has the elements of the tensors in `slots`, one after the other.
  CoefficientCheck(std::vector<int> slots, at::Tensor values)
      : slots_(std::move(slots)), values_(std::move(values)) {}

  /// Gives how many differ.
  HostWord begin(const Frame& frame) const;

 private:
  std::vector<int> slots_;
  at::Tensor values_;
};

}  // namespace jitfuse
