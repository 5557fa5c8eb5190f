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

/// With `on`, the counters and the reasons are said when the process exits.
void report_at_exit(bool on);
/// Whether anybody wants `note_reason`.
bool keeps_reasons();
/// Why the interpreter or ATen has run something.
void note_reason(const std::string& reason);

}  // namespace jitfuse
