#pragma once

#include "eager/tensors.h"

namespace jitfuse {

/// A count that a plan has assumed to be 0. Its kernel writes straight to the host's memory, so the
/// host learns it while the later kernels run.
class EarlyAnswer {
 public:
  /// With `on_device` it is in the device's memory after all, where an observer expects it.
  EarlyAnswer(c10::Device device, bool on_device);

  void* place() const { return word_.mutable_data_ptr(); }
  /// Waits for the count. Throws WrongAssumption.
  void require_zero() const;

 private:
  c10::Device device_;
  at::Tensor word_;
};

}  // namespace jitfuse
