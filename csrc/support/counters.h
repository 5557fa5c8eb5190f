#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace jitfuse {

enum class Counter : uint8_t {
  regions,
  plans,
  kernels_compiled,
  cache_hits,
  launches,
  fallbacks,
  cuts,
  library_steps,
  replays
};

void count(Counter counter, int64_t times = 1);

/// Each counter's name and its value since the last reset.
std::vector<std::pair<std::string, int64_t>> counters();

void reset_counters();

}  // namespace jitfuse
