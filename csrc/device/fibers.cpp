#include "device/fibers.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <exception>
#include <memory>
#include <vector>

#include "support/error.h"

namespace jitfuse::device {
namespace {

/// Each value of a long kernel has a place of its own. Only the pages that are used take memory.
constexpr size_t kStackBytes = 512 << 10;

struct Fibers {
  const std::function<void(int64_t)>* body = nullptr;
  ucontext_t scheduler{};
  std::vector<ucontext_t> contexts;
  int64_t current = 0;
  bool finished = false;
  std::exception_ptr error;
};

/// makecontext can pass its function no pointer.
thread_local Fibers* running = nullptr;

void enter() {
  try {
    (*running->body)(running->current);
  } catch (...) {
    running->error = std::current_exception();
  }
  running->finished = true;
}

/// Not inlined, because getcontext may clobber the locals of its caller.
[[gnu::noinline]] char* stacks_for(size_t count) {
  struct Mapping {
    void* memory = nullptr;
    size_t bytes = 0;
    ~Mapping() { munmap(memory, bytes); }
  };
  thread_local std::unique_ptr<Mapping> stacks;
  if (!stacks || stacks->bytes < count * kStackBytes) {
    void* memory = mmap(nullptr, count * kStackBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    ensure(memory != MAP_FAILED, "the emulator has no memory for the stacks of ", count,
           " threads");
    madvise(memory, count * kStackBytes, MADV_NOHUGEPAGE);
    stacks = std::make_unique<Mapping>();
    stacks->memory = memory;
    stacks->bytes = count * kStackBytes;
  }
  return static_cast<char*>(stacks->memory);
}

}  // namespace

void run_fibers(int64_t count, const std::function<void(int64_t)>& body, const int64_t& progress) {
  Fibers fibers{.body = &body, .contexts = std::vector<ucontext_t>(count)};
  running = &fibers;
  char* const stacks = stacks_for(count);
  std::vector<int64_t> waiting;
  for (int64_t fiber = 0; fiber < count; ++fiber) {
    ucontext_t& context = fibers.contexts[fiber];
    getcontext(&context);
    context.uc_stack = {stacks + fiber * kStackBytes, 0, kStackBytes};
    context.uc_link = &fibers.scheduler;
    makecontext(&context, enter, 0);
    waiting.push_back(fiber);
  }
  while (!waiting.empty() && !fibers.error) {
    const int64_t before = progress;
    const size_t finished = std::erase_if(waiting, [&](int64_t fiber) {
      fibers.current = fiber;
      fibers.finished = false;
      if (!fibers.error) {
        swapcontext(&fibers.scheduler, &fibers.contexts[fiber]);
      }
      return fibers.finished;
    });
    ensure(finished > 0 || progress != before,
           "the emulator caught a barrier that not all its threads reach");
  }
  if (fibers.error) {
    std::rethrow_exception(fibers.error);
  }
}

void yield_fiber() { swapcontext(&running->contexts[running->current], &running->scheduler); }

}  // namespace jitfuse::device
