#include "support/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

namespace jitfuse {
namespace {

/// Each compilation takes a few hundred megabytes at worst.
constexpr size_t kMostThreads = 16;
constexpr size_t kLeastStackBytes = size_t{64} << 20;

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

struct Job {
  const std::function<void(size_t)>& work;
  std::vector<std::exception_ptr> errors;
  std::atomic<size_t> next = 0;

  static void* serve(void* self) {
    Job& job = *static_cast<Job*>(self);
    for (size_t at = job.next++; at < job.errors.size(); at = job.next++) {
      try {
        job.work(at);
      } catch (const std::exception&) {
        job.errors[at] = std::current_exception();
      }
    }
    return nullptr;
  }
};

}  // namespace

void in_parallel(size_t count, const std::function<void(size_t)>& work) {
  Job job{work, std::vector<std::exception_ptr>(count)};
  std::vector<pthread_t> threads(std::min({count, usable_cores(), kMostThreads}));
  pthread_attr_t attributes;
  size_t usual = 0;
  pthread_attr_init(&attributes);
  pthread_attr_getstacksize(&attributes, &usual);
  pthread_attr_setstacksize(&attributes, std::max(usual, kLeastStackBytes));
  size_t started = 0;
  while (started < threads.size() && job.next < count &&
         pthread_create(&threads[started], &attributes, Job::serve, &job) == 0) {
    ++started;
  }
  pthread_attr_destroy(&attributes);
  for (size_t at = 0; at < started; ++at) {
    pthread_join(threads[at], nullptr);
  }
  Job::serve(&job);
  for (const std::exception_ptr& error : job.errors) {
    if (error) {
      std::rethrow_exception(error);
    }
  }
}

}  // namespace jitfuse
