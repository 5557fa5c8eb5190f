#include "runtime/target.h"

#include "support/counters.h"

namespace jitfuse::runtime {

const Function& Target::function(const std::string& name, const std::string& source) {
  std::unique_lock lock(mutex_);
  Entry& entry = cache_[source];
  lock.unlock();
  const std::lock_guard compiling(entry.compiling);
  if (entry.function) {
    count(Counter::cache_hits);
  } else {
    entry.function = compile(name, source);
    count(Counter::kernels_compiled);
  }
  return *entry.function;
}

}  // namespace jitfuse::runtime
