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
Kernel stage_rows(Kernel kernel, int64_t shared_bytes, Guards& guards);

/// Begins the loads of the first loop, which must not be empty, a step early into shared memory.
///
///   repeat i: a = in[i]; …
///     =>
///   s[0] <- in[0];  repeat i: s[(i + 1) % 2] <- in[i + 1];  wait but for that;  a = s[i % 2]; …
///
/// Loads that would take the block past `shared_bytes` stay as they are.
Kernel load_ahead(Kernel kernel, int64_t shared_bytes);

}  // namespace jitfuse::kernel
