#include "support/counters.h"

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>

#include "support/debug_stream.h"
#include "support/fork_and_exit.h"

namespace jitfuse {
namespace {

constexpr std::array kNames = {"regions",   "plans", "kernels_compiled", "cache_hits", "launches",
                               "fallbacks", "cuts",  "library_steps",    "replays"};

std::array<std::atomic<int64_t>, kNames.size()> values;

std::map<std::string, int64_t>& reasons() {
  static auto& all = *new std::map<std::string, int64_t>();  // threads may outlive destructors
  return all;
}

std::atomic<bool> reporting = false;

/// Children that inherit LD_PRELOAD have nothing to say.
void report() {
  if (!reporting || values[static_cast<size_t>(Counter::regions)] +
                            values[static_cast<size_t>(Counter::launches)] +
                            values[static_cast<size_t>(Counter::fallbacks)] ==
                        0) {
    return;
  }
  const auto counts = [] {
    const BriefLock lock;
    return reasons();
  }();
  say("report", join(counters(), "", [](const auto& each) {
                  return str(each.first, ": ", each.second, '\n');
                }) + join(counts, "", [](const auto& each) {
                  return str(each.second, " x ", each.first, '\n');
                }));
}

}  // namespace

void report_at_exit(bool on) {
  static std::once_flag once;
  reporting = on;
  if (on) {
    std::call_once(once, [] { std::atexit(report); });
  }
}

bool keeps_reasons() { return reporting.load(std::memory_order_relaxed); }

void note_reason(const std::string& reason) {
  constexpr size_t kMostReasons = 1000;
  const BriefLock lock;
  auto& counts = reasons();
  ++counts[counts.size() < kMostReasons || counts.contains(reason) ? reason : "other reasons"];
}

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
