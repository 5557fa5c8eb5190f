#pragma once

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// Has so many `blocks` do the work of the whole grid, whose blocks must not wait for each other.
///
///   body(blockIdx.x)
///     =>
///   repeat round: block = round * blocks + blockIdx.x;  if block < grid: body(block)
Kernel fold_grid(Kernel kernel, int64_t blocks);

}  // namespace jitfuse::kernel
