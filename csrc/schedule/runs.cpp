#include "schedule/runs.h"

#include <algorithm>
#include <ostream>

namespace jitfuse::schedule {

const ir::Node* ordered_put(const ir::Program& program) {
  const auto found = std::ranges::find_if(
      program.stores, [&](auto& store) { return has_order(program.graph[store.value]); });
  return found != program.stores.end() ? &program.graph[found->value] : nullptr;
}

std::optional<Runs> schedule_runs(const ir::Program& program, const DeviceProperties& device) {
  const ir::Node* put = ordered_put(program);
  if (put == nullptr || std::ranges::any_of(program.stores, [&](auto& store) {
        return program.graph[store.value].shape != put->shape;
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
