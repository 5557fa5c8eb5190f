#pragma once

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// Whether two kernels, whose sizes are bound, differ only in what the host passes them.
bool have_one_body(const Kernel& a, const Kernel& b);

/// Makes one kernel of several that have one body and need nothing from each other. Each gets a
/// range of the blocks, and the source is hardly longer than that of one.
///
///   f(a) on m blocks;  f(b) on n blocks   =>   on m + n blocks:  if block >= m: a = b;  f(a)
Kernel share_body(std::span<const Kernel> parts);

}  // namespace jitfuse::kernel
