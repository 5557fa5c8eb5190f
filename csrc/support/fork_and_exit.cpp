#include "support/fork_and_exit.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "support/error.h"

namespace jitfuse {
namespace {

std::mutex brief;
thread_local int depth = 0;  // of `brief`

void take() {
  if (depth++ == 0) {
    brief.lock();
  }
}

void give_back() {
  if (--depth == 0) {
    brief.unlock();
  }
}

[[maybe_unused]] const int kAroundForks = pthread_atfork(take, give_back, give_back);

std::atomic<int> busy = 0;
std::atomic<bool> exiting = false;
std::atomic<bool> lost_locks = false;
std::atomic<pid_t> survivor = 0;  // the one thread that is not parked
thread_local int own = 0;         // of `busy`

void wait_for_others() {
  exiting = true;
  while (busy > own) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void park_if_asked() {
  while (own == 0 && survivor != 0 && survivor != gettid()) {
    pause();
  }
}

struct Waiter {
  ~Waiter() { wait_for_others(); }
};

}  // namespace

BriefLock::BriefLock() { take(); }
BriefLock::~BriefLock() { give_back(); }

Compiling::Compiling() {
  if (lost_locks) {
    throw Failure::limit("the process was forked while another thread was planning or compiling");
  }
  park_if_asked();
  ++busy;
  if (exiting) {
    --busy;
    throw Failure::limit("the process is exiting");
  }
  ++own;
}

Compiling::~Compiling() {
  --own;
  --busy;
  park_if_asked();
}

bool has_lost_locks() { return lost_locks.load(std::memory_order_relaxed); }

void park_other_threads() {
  survivor = gettid();
  wait_for_others();
}

void hold_up_exit() {
  static std::once_flag once;
  std::call_once(once, [] {
    std::atexit(wait_for_others);
    pthread_atfork(nullptr, nullptr, [] { lost_locks = busy.exchange(own) > own || lost_locks; });
  });
  // NVRTC adds handlers while it compiles, and those would run before ours.
  if (gettid() == getpid()) {
    thread_local const Waiter waiter;
  }
}

}  // namespace jitfuse
