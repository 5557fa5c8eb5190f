#pragma once

#include "kernel/kernel.h"

namespace jitfuse::codegen {

/// Prints a kernel as a CUDA source that needs no header.
///
/// With PYTORCH_JIT_LOG_LEVEL=">>cuda_codegen" it also logs the source, and the extents of a launch
/// of `blocks` blocks, in the format of PyTorch's own fuser.
std::string generate_cuda(const kernel::Kernel& kernel, int64_t blocks);

/// Whether `generate_cuda` logs.
bool logs_kernels();

}  // namespace jitfuse::codegen
