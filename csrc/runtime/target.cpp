#include "runtime/target.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "runtime/disk_cache.h"
#include "support/counters.h"
#include "support/debug_stream.h"
#include "support/error.h"
#include "support/exit_gate.h"
#include "support/settings.h"

namespace jitfuse::runtime {
namespace {

/// Each compilation takes a few hundred megabytes at worst.
constexpr size_t kMostCompilers = 16;

/// Kernels are never unloaded, and each takes some tens of kilobytes on the host and on the device.
constexpr int64_t kMostKernels = 20000;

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
  const BeforeExit alive;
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

bool Target::has_all(std::span<const Order> orders) {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(orders, [&](const Order& order) {
    const auto found = cache_.find(order.source);
    return found != cache_.end() && found->second.ready;
  });
}

void Target::fill(const Order& order) {
  const int64_t most = number_setting("JITFUSE_MAX_KERNELS", 1).value_or(kMostKernels);
  std::unique_lock lock(mutex_);
  if (std::ssize(cache_) >= most && !cache_.contains(order.source)) {
    throw Limit(str("a device has ", most, " kernels already, which JITFUSE_MAX_KERNELS limits"));
  }
  auto& [source, entry] = *cache_.try_emplace(order.source).first;
  lock.unlock();

  const std::lock_guard compiling(entry.compiling);
  if (entry.function) {
    count(Counter::cache_hits);
  } else {
    entry.function = obtain(order);
    entry.function->source = source;
    entry.ready = true;
  }
  *order.function = entry.function.get();
}

std::unique_ptr<Function> Target::obtain(const Order& order) {
  const Timer timer(order.name);
  const DiskCache disk = DiskCache::from_settings(caches_by_default());
  const std::string key = recipe(order) + order.source;
  if (const auto image = disk.find(key)) {
    try {
      auto function = load(order.name, *image);
      count(Counter::cache_hits);
      return function;
    } catch (const Failure& failure) {
      dump(Dump::cubin, order.name,
           [&] { return str("the cached one does not load: ", failure.what()); });
    }
  }
  const std::string image = build(order);
  count(Counter::kernels_compiled);
  disk.keep(key, image);
  return load(order.name, image);
}

}  // namespace jitfuse::runtime
