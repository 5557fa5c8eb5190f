#pragma once

#include "ir/guards.h"
#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// Reads from memory only once what several passes over a row load. Each thread copies its own
/// elements into shared memory asynchronously, all at the start, so no barrier is needed.
///
///   repeat: a = in[i]; …    repeat: b = in[i]; …
///     =>
///   repeat: s[j] <- in[i];  wait;  repeat: a = s[j]; …    repeat: b = s[j]; …
///
/// Loads that would take the block past `shared_bytes` stay as they are.
Kernel stage_rows(Kernel kernel, int64_t shared_bytes, ir::Guards& guards);

}  // namespace jitfuse::kernel
