#include "runtime/target.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "support/counters.h"
#include "support/debug_stream.h"

namespace jitfuse::runtime {
namespace {

/// Each compilation takes a few hundred megabytes at worst.
constexpr size_t kMostCompilers = 16;

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

void Target::compile(std::span<const Order> orders) {
  if (debugging().prints(Dump::device)) {
    std::call_once(introduced_, [&] {
      const std::string version = nvrtc_version();
      say(name_of(Dump::device),
          str(identity(), '\n', properties_, '\n',
              version.empty()
                  ? "no NVRTC"
                  : str("NVRTC ", version, ", target ", nvrtc_target(properties_.architecture))));
    });
  }
  std::unordered_set<std::string_view> seen;
  std::vector<const Order*> distinct;
  std::vector<const Order*> repeated;
  for (const Order& order : orders) {
    (seen.insert(order.source).second ? distinct : repeated).push_back(&order);
  }
  // The longest go first, so that none is left to run alone at the end.
  std::ranges::stable_sort(distinct, std::greater<>(),
                           [](const Order* order) { return order->source.size(); });
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t at = next++; at < distinct.size(); at = next++) {
      fill(*distinct[at]);
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min({distinct.size(), usable_cores(), kMostCompilers})) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  work();
  std::ranges::for_each(helpers, &std::future<void>::get);
  for (const Order* order : repeated) {
    fill(*order);
  }
}

void Target::fill(const Order& order) {
  std::unique_lock lock(mutex_);
  auto& [source, entry] = *cache_.try_emplace(order.source).first;
  lock.unlock();

  const std::lock_guard compiling(entry.compiling);
  if (entry.function) {
    count(Counter::cache_hits);
  } else {
    const Timer timer(order.name);
    entry.function = build(order);
    entry.function->source = source;
    count(Counter::kernels_compiled);
  }
  *order.function = entry.function.get();
}

}  // namespace jitfuse::runtime
