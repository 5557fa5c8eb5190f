#pragma once

#include <cstdint>

namespace jitfuse {

/// What schedules and the cost model know of a GPU. The defaults describe an H100, which the
/// emulator stands in for.
struct DeviceProperties {
  int architecture = 90;  ///< 10 × major + minor compute capability
  int multiprocessors = 132;
  int64_t max_blocks = 2147483647;
  double cycles_per_us = 1700;
  double bytes_per_us = 3.0e6;
};

}  // namespace jitfuse
