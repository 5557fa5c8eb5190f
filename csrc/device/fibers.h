#pragma once

#include <cstdint>
#include <functional>

namespace jitfuse::device {

/// Runs `body(0)` to `body(count - 1)` on this thread, each on a stack of its own, in turns.
/// `progress` must change whenever one of them does something that another may be waiting for.
/// Fails if they all wait and it does not, and passes on the first exception that one throws.
void run_fibers(int64_t count, const std::function<void(int64_t)>& body, const int64_t& progress);

/// Ends the turn of the fiber that calls it.
void yield_fiber();

}  // namespace jitfuse::device
