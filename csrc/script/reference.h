#pragma once

#include <c10/core/Device.h>

#include "ir/program.h"

namespace jitfuse::script {

/// Runs a program with one ATen operator for each node, on the memory at `buffers`. Backward has no
/// interpreter to fall back to, so this takes over if its kernels cannot be built.
void run_with_aten(const ir::Program& program, std::span<const int64_t> symbols,
                   std::span<void* const> buffers, c10::Device device);

}  // namespace jitfuse::script
