#pragma once

#include "fusion/segmenter.h"
#include "kernel/kernel.h"
#include "schedule/survey.h"

namespace jitfuse::runtime {

/// From a traced program to the programs of its kernels. The result suits every call that meets
/// the trace's `guards`.
fusion::Segmentation partition(const ir::Program& traced, const DeviceProperties& device,
                               const ir::Guards& guards);

/// From a kernel's program to the IR that codegen prints. The result suits every call that also
/// meets what this adds to `guards`.
kernel::Kernel build_kernel(const ir::Program& program, const DeviceProperties& device,
                            const schedule::History& history, ir::Guards& guards);

}  // namespace jitfuse::runtime
