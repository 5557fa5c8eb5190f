#pragma once

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// Makes one kernel of several that need nothing from each other. Each gets a range of the blocks.
///
///   a on m blocks;  b on n blocks   =>   on m + n blocks:  if block < m: a, else: b at block - m
///
/// Each part must have been written into a sibling of the one before it. All have as many threads
/// and one index type, a fixed amount of shared memory, and no blocks that meet.
Kernel merge(std::vector<Kernel> parts);

}  // namespace jitfuse::kernel
