#pragma once

#include <c10/core/Event.h>

#include "bytecode/bytecode.h"

namespace jitfuse {

/// All that lies from a tensor's first element to its last, along one axis.
inline at::Tensor in_memory_order(const at::Tensor& tensor) {
  return tensor.as_strided({span_of(tensor)}, {1});
}

/// Compares the coefficients that a plan's kernels have built in with what the model holds now. A
/// write through `.data` leaves no other trace, so the device compares every element.
class CoefficientCheck {
 public:
  /// A comparison that the device may not have reached yet.
  class Pending {
   public:
    Pending(const at::Tensor& differs, c10::Device device);
    /// Waits for it, and for no later work. Throws ChangedCoefficients.
    void require_equal() const;

   private:
    at::Tensor differs_;
    std::optional<c10::Event> event_;
  };

  /// `values` has the elements of the tensors in `slots`, one after the other.
  CoefficientCheck(std::vector<int> slots, at::Tensor values)
      : slots_(std::move(slots)), values_(std::move(values)) {}

  Pending begin(const Frame& frame) const;

 private:
  std::vector<int> slots_;
  at::Tensor values_;
};

}  // namespace jitfuse
