#pragma once

#include "lowering/tile_walk.h"

namespace jitfuse::kernel {

/// Writes the ring of stages through which a block takes the K of the Matmul `id`, after the shared
/// memory that the kernel has so far. It gives each thread's sums.
Name multiply_tile(KernelBuilder& builder, const schedule::TiledMatmul& schedule, Id id,
                   const TilePlace& place);

/// Begins to bring all of the right operand of a layer to shared memory.
Name stage_right_operand(KernelBuilder& builder, const schedule::TiledMatmul& schedule, Id id);

}  // namespace jitfuse::kernel
