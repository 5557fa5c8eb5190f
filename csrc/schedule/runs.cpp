#include "schedule/runs.h"

#include <algorithm>
#include <ostream>

namespace jitfuse::schedule {

std::optional<Runs> schedule_runs(const ir::Program& program, const DeviceProperties& device) {
  const auto value_of = [&](const ir::Store& store) { return program.graph[store.value]; };
  const auto first = std::ranges::find_if(program.stores, ir::has_order, value_of);
  if (first == program.stores.end() || std::ranges::any_of(program.stores, [&](auto& store) {
        return value_of(store).shape != value_of(*first).shape;
      })) {
    return std::nullopt;
  }
  Runs runs;
  runs.threads = std::min(runs.threads, device.max_threads);
  return runs;
}

std::ostream& operator<<(std::ostream& out, const Runs& schedule) {
  return out << "sorted runs of " << schedule.length << " rows, " << schedule.threads
             << " columns to a block";
}

}  // namespace jitfuse::schedule
