#pragma once

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// Fails, printing the statement, unless each name is defined in an enclosing block before it is
/// used, dtypes agree, only outputs and arrays are written, arrays are indexed within their
/// bounds, a transfer is a power of two of at most 16 bytes, and no barrier is in a branch.
void verify(const Kernel& kernel);

}  // namespace jitfuse::kernel
