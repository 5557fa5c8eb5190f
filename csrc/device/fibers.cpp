#include "device/fibers.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <array>
#include <exception>
#include <memory>
#include <numeric>
#include <vector>

#include "support/error.h"

namespace jitfuse::device {
namespace {

/// Each value of a long kernel has a place of its own. Only the pages that are used take memory.
constexpr size_t kStackBytes = 512 << 10;

/// Where a fiber goes on. swapcontext would make a system call at each switch, which takes four
/// fifths of the time of a kernel with many barriers, so a context only starts a fiber.
using Place = std::array<void*, 5>;

[[noreturn, gnu::noinline]] void jump(Place& to) { __builtin_longjmp(to.data(), 1); }

template <class Leave>
[[gnu::noinline]] void suspend(Place& here, const Leave& leave) {
  if (__builtin_setjmp(here.data()) == 0) {
    leave();
  }
}

struct Fibers {
  const std::function<void(int64_t)>* body = nullptr;
  Place scheduler{};
  std::vector<Place> places;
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
  jump(running->scheduler);
}

[[gnu::noinline]] void start_on(char* stack) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack, 0, kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, enter, 0);
  setcontext(&context);
}

char* stacks_for(size_t count) {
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
  Fibers fibers{.body = &body, .places = std::vector<Place>(count)};
  running = &fibers;
  char* const stacks = stacks_for(count);
  std::vector<int64_t> waiting(count);
  std::iota(waiting.begin(), waiting.end(), 0);
  while (!waiting.empty() && !fibers.error) {
    const int64_t before = progress;
    const size_t finished = std::erase_if(waiting, [&](int64_t fiber) {
      fibers.current = fiber;
      fibers.finished = false;
      if (!fibers.error) {
        Place& place = fibers.places[fiber];
        suspend(fibers.scheduler,
                [&] { place == Place() ? start_on(stacks + fiber * kStackBytes) : jump(place); });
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

void yield_fiber() {
  suspend(running->places[running->current], [] { jump(running->scheduler); });
}

}  // namespace jitfuse::device
