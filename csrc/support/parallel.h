#pragma once

#include <cstddef>
#include <functional>

namespace jitfuse {

/// Calls `work` with each number below `count`, lowest first and side by side. Once all have ended,
/// it throws what the lowest that failed has thrown.
///
/// The threads are its own and have deep stacks, since NVRTC and the compiler's passes recurse, and
/// a host's threads may have little room. If none can be started, the caller does the work.
void in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace jitfuse
