#pragma once

// PyTorch's default generators, as kernels and rehearsals use them.

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

namespace jitfuse::script {

/// Philox's key is `seed + on_device[0]`, and its counter `(offset + on_device[1]) / 4`. ATen
/// counts in the same way, so the two never draw the same block.
struct RandomState {
  int64_t seed = 0;
  int64_t offset = 0;
  /// Defined only during the capture of a CUDA graph, whose every replay has another state.
  at::Tensor on_device;
};

/// How far one tensor of random numbers moves the offset.
constexpr int64_t kOffsetPerDraw = 4;

/// Advances the generator of `device` past so many tensors, and gives the state for the first.
RandomState reserve_draws(c10::Device device, int64_t draws);

/// One that shares nothing with the default generator.
at::Generator private_generator(c10::Device device, uint64_t seed);

/// Puts the generator of a device back as it was when this was made.
class GeneratorRewind {
 public:
  explicit GeneratorRewind(c10::Device device);
  GeneratorRewind(const GeneratorRewind&) = delete;
  GeneratorRewind& operator=(const GeneratorRewind&) = delete;
  ~GeneratorRewind();

  bool has_moved();

 private:
  at::Generator generator_;
  at::Tensor state_;
};

}  // namespace jitfuse::script
