#pragma once

// PyTorch's default generators, as kernels use them.

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

namespace jitfuse {

/// On a GPU, Philox's key is `seed + words[0]`, and its counter `(offset + words[1]) / 4`. ATen
/// counts in the same way, so the two never draw the same block. In the emulator, each tensor of
/// random numbers has one of the `words` as its key.
struct RandomState {
  int64_t seed = 0;
  int64_t offset = 0;
  /// On a GPU, defined only during the capture of a CUDA graph, whose replays differ in state.
  at::Tensor words;
};

/// How far one tensor of random numbers moves the offset.
constexpr int64_t kOffsetPerDraw = 4;

/// Advances the generator of `device` past so many tensors, and gives the state for the first.
/// Their numbers do not depend on how many are reserved at once.
RandomState reserve_draws(c10::Device device, int64_t draws);

// Kernels draw other numbers than ATen does from the same state. A recomputation sets the generator
// back and must get its forward's, so the states that kernels last drew from are remembered.

bool have_kernels_drawn();
/// Whether kernels were the last to draw from each of the generator's next so many states.
bool did_kernels_draw(c10::Device device, int64_t draws);
/// Says that ATen is about to draw.
void forget_next_draw(c10::Device device);

/// One that shares nothing with the default generator.
at::Generator private_generator(c10::Device device, uint64_t seed);

}  // namespace jitfuse
