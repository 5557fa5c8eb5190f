#include "support/brief_lock.h"

#include <pthread.h>

#include <mutex>

namespace jitfuse {
namespace {

std::mutex mutex;
thread_local int depth = 0;

void take() {
  if (depth++ == 0) {
    mutex.lock();
  }
}

void give_back() {
  if (--depth == 0) {
    mutex.unlock();
  }
}

[[maybe_unused]] const int kAroundForks = pthread_atfork(take, give_back, give_back);

}  // namespace

BriefLock::BriefLock() { take(); }
BriefLock::~BriefLock() { give_back(); }

}  // namespace jitfuse
