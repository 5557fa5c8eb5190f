#pragma once

#include "eager/tensors.h"

namespace jitfuse {

/// A count that the device writes straight to the host's memory, so that the host learns it while
/// later kernels run.
class HostWord {
 public:
  /// With `on_device` it is in the device's memory after all, where an observer expects it.
  HostWord(c10::Device device, bool on_device);

  void* place() const { return word_.mutable_data_ptr(); }
  /// Has the device copy an int64 there, in place of a kernel of ours.
  void take(const at::Tensor& count) { word_.copy_(count, /*non_blocking=*/true); }
  /// Waits for the count, and for no later work.
  int64_t read() const;

 private:
  c10::Device device_;
  at::Tensor word_;
};

}  // namespace jitfuse
