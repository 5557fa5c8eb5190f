#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace jitfuse::schedule {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The power of two at or above `value`, within limits.
constexpr int power_of_two(int64_t value, int least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(value, least, most))));
}

}  // namespace jitfuse::schedule
