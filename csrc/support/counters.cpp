#include "support/counters.h"

#include <array>
#include <atomic>

namespace jitfuse {
namespace {

constexpr std::array kNames = {"regions",   "plans", "kernels_compiled", "cache_hits", "launches",
                               "fallbacks", "cuts",  "library_steps",    "replays"};

std::array<std::atomic<int64_t>, kNames.size()> values;

}  // namespace

void count(Counter counter, int64_t times) {
  values[static_cast<size_t>(counter)].fetch_add(times, std::memory_order_relaxed);
}

std::vector<std::pair<std::string, int64_t>> counters() {
  std::vector<std::pair<std::string, int64_t>> all;
  for (size_t i = 0; i < kNames.size(); ++i) {
    all.emplace_back(kNames[i], values[i].load());
  }
  return all;
}

void reset_counters() {
  for (auto& value : values) {
    value = 0;
  }
}

}  // namespace jitfuse
