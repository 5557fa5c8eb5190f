#include "runtime/target.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "runtime/disk_cache.h"
#include "support/counters.h"
#include "support/debug_stream.h"
#include "support/error.h"
#include "support/exit_gate.h"
#include "support/parallel.h"
#include "support/settings.h"
#include "support/warnings.h"

namespace jitfuse::runtime {

/// Kernels are never unloaded, and each takes some tens of kilobytes on the host and on the device.
constexpr int64_t kMostKernels = 20000;

struct Target::Policy {
  Policy(const Target& target, bool compiles)
      : compiles(compiles), disk(DiskCache::from_settings(target.caches_by_default())) {
    if (const auto refusal = disk.refusal()) {
      warn_once("jitfuse: " + *refusal);
      disk.folder.clear();
    }
  }

  bool compiles;
  DiskCache disk;
  int64_t most_kernels = number_setting("JITFUSE_MAX_KERNELS", 1).value_or(kMostKernels);
};

void Target::compile(std::span<const Order> orders) {
  fill(orders, Policy(*this, /*compiles=*/true));
}

void Target::take_cached(std::vector<Order>& orders) {
  fill(orders, Policy(*this, /*compiles=*/false));
  std::erase_if(orders, [](const Order& order) { return *order.function != nullptr; });
}

void Target::fill(std::span<const Order> orders, const Policy& policy) {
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
  const Compiling marked;
  std::unordered_set<std::string_view> seen;
  std::vector<const Order*> distinct;
  std::vector<const Order*> repeated;
  for (const Order& order : orders) {
    (seen.insert(order.source).second ? distinct : repeated).push_back(&order);
  }
  // The longest go first, so that none is left to run alone at the end.
  std::ranges::stable_sort(distinct, std::greater<>(),
                           [](const Order* order) { return order->source.size(); });
  in_parallel(distinct.size(), [&](size_t at) { fill(*distinct[at], policy); });
  for (const Order* order : repeated) {
    fill(*order, policy);
  }
}

void Target::fill(const Order& order, const Policy& policy) {
  std::unique_lock lock(mutex_);
  if (std::ssize(cache_) >= policy.most_kernels && !cache_.contains(order.source)) {
    throw Limit(str("a device has ", policy.most_kernels,
                    " kernels already, which JITFUSE_MAX_KERNELS limits"));
  }
  auto& [source, entry] = *cache_.try_emplace(order.source).first;
  lock.unlock();

  const auto compiling = policy.compiles ? std::unique_lock(entry.compiling)
                                         : std::unique_lock(entry.compiling, std::try_to_lock);
  if (!compiling) {
    return;
  }
  if (entry.function) {
    count(Counter::cache_hits);
  } else if (auto function = obtain(order, policy)) {
    function->source = source;
    entry.function = std::move(function);
  }
  *order.function = entry.function.get();
}

std::unique_ptr<Function> Target::obtain(const Order& order, const Policy& policy) {
  const Timer timer(order.name);
  const std::string key = recipe(order) + order.source;
  if (const auto image = policy.disk.find(key)) {
    try {
      auto function = load(order.name, *image);
      count(Counter::cache_hits);
      return function;
    } catch (const Obstacle&) {
      throw;
    } catch (const Failure& failure) {
      dump(Dump::cubin, order.name,
           [&] { return str("the cached one does not load: ", failure.what()); });
    }
  }
  if (!policy.compiles) {
    return nullptr;
  }
  const std::string image = build(order);
  count(Counter::kernels_compiled);
  policy.disk.keep(key, image);
  return load(order.name, image);
}

}  // namespace jitfuse::runtime
