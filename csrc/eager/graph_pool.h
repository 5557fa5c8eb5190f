// The memory that graphs with library steps keep.
#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "device/target.h"

namespace jitfuse {

/// While one lives, PyTorch's work on this thread goes to a stream of ours, and takes its memory
/// from a private pool of PyTorch's allocator.
///
/// All graphs that are launched on one stream share a pool, since they run one after the other and
/// none leaves anything there. It is given back when the last of them is gone.
class InGraphPool : Noncopyable {
 public:
  /// For the current stream of `device`. With `uses_blas`, cuBLAS gets its workspace beforehand.
  InGraphPool(c10::Device device, const device::Target& target, bool uses_blas,
              const Settings& settings);
  ~InGraphPool();

  void* stream() const;
  /// A graph signals it at its end, so that the pool outlasts what is queued.
  void* event() const;
  std::shared_ptr<void> pool() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace jitfuse
