#include "device/target.h"

#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "device/disk_cache.h"
#include "support/counters.h"
#include "support/debug_stream.h"
#include "support/fork_and_exit.h"
#include "support/parallel.h"
#include "support/warnings.h"

namespace jitfuse::device {

struct Target::Policy {
  Policy(const Target& target, const Settings& settings, bool compiles)
      : settings(settings),
        compiles(compiles),
        disk(DiskCache::of(settings, target.caches_by_default())) {
    if (const auto refusal = disk.refusal()) {
      warn_once("jitfuse: " + *refusal);
      disk.folder.clear();
    }
  }

  const Settings& settings;
  bool compiles;
  DiskCache disk;
};

void Target::compile(std::span<const CompileJob> jobs, const Settings& settings) {
  fill(jobs, Policy(*this, settings, /*compiles=*/true));
}

void Target::take_cached(std::vector<CompileJob>& jobs, const Settings& settings) {
  fill(jobs, Policy(*this, settings, /*compiles=*/false));
  std::erase_if(jobs, [](const CompileJob& job) { return *job.function != nullptr; });
}

void Target::fill(std::span<const CompileJob> jobs, const Policy& policy) {
  if (policy.settings.prints(Dump::device)) {
    std::call_once(introduced_, [&] {
      const std::string version = nvrtc_version();
      say(name_of(Dump::device),
          str(identity(), '\n', properties_, '\n',
              version.empty()
                  ? "no NVRTC"
                  : str("NVRTC ", version, ", target ",
                        nvrtc_target(properties_.architecture, policy.settings.force_ptx))));
    });
  }
  const Compiling marked;
  std::unordered_set<std::string_view> seen;
  std::vector<const CompileJob*> distinct;
  std::vector<const CompileJob*> repeated;
  for (const CompileJob& job : jobs) {
    (seen.insert(job.source).second ? distinct : repeated).push_back(&job);
  }
  // The longest go first, so that none is left to run alone at the end.
  std::ranges::stable_sort(distinct, std::greater<>(),
                           [](const CompileJob* job) { return job->source.size(); });
  in_parallel(distinct.size(), [&](size_t at) { fill(*distinct[at], policy); });
  for (const CompileJob* job : repeated) {
    fill(*job, policy);
  }
}

void Target::fill(const CompileJob& job, const Policy& policy) {
  std::unique_lock lock(mutex_);
  if (std::ssize(cache_) >= policy.settings.max_kernels && !cache_.contains(job.source)) {
    throw Failure::limit(str("a device has ", policy.settings.max_kernels,
                             " kernels already, which JITFUSE_MAX_KERNELS limits"));
  }
  auto& [source, entry] = *cache_.try_emplace(job.source).first;
  lock.unlock();

  const auto compiling = policy.compiles ? std::unique_lock(entry.compiling)
                                         : std::unique_lock(entry.compiling, std::try_to_lock);
  if (!compiling) {
    return;
  }
  if (entry.function) {
    count(Counter::cache_hits);
  } else if (auto function = obtain(job, policy)) {
    function->source = source;
    entry.function = std::move(function);
  }
  *job.function = entry.function.get();
}

std::unique_ptr<Function> Target::obtain(const CompileJob& job, const Policy& policy) {
  const Timer timer(policy.settings, job.name);
  const std::string key = recipe(job) + job.source;
  if (const auto image = policy.disk.find(key)) {
    try {
      auto function = load(job.name, *image);
      count(Counter::cache_hits);
      return function;
    } catch (const Failure& failure) {
      if (!failure.is_permanent()) {
        throw;
      }
      dump(policy.settings, Dump::cubin, job.name,
           [&] { return str("the cached one does not load: ", failure.what()); });
    }
  }
  if (!policy.compiles) {
    return nullptr;
  }
  const std::string image = build(job);
  count(Counter::kernels_compiled);
  policy.disk.keep(key, image);
  return load(job.name, image);
}

}  // namespace jitfuse::device
