#pragma once

// What the lowerings of reductions share to bring a team's partial results together.

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// The size of a record with one of each accumulator, as `Records` in collectives.cuh has it.
int64_t record_bytes(const Kernel& kernel, const std::vector<Name>& accumulators);

/// Combines `accumulators` over the team's threads in this block, and gives the shared memory that
/// it takes. In a loop, `step` counts its steps: odd and even ones take different memory, so that
/// they need no barrier between them.
Name combine_in_block(Kernel& kernel, const std::vector<Name>& accumulators, const Team& team,
                      bool everyone, Block& block, const Size& step = 0);

/// Declares the kernel's workspace, which begins with `counter_bytes` of zeros.
Name declare_workspace(Kernel& kernel, const Size& counter_bytes);

}  // namespace jitfuse::kernel
