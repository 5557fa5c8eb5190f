// A registered pass sees a graph only after TorchScript's own, which change answers, and only under
// some settings of the executor. Nothing leads from that graph back to its function. So this takes
// the three virtual methods through which every function is called, and hands the function's
// executor a finished plan.

#include <sys/mman.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/runtime/profiling_graph_executor_impl.h>
#include <unistd.h>

#include <bit>

#include "eager/internals.h"
#include "region/journal.h"
#include "support/error.h"
#include "support/fork_and_exit.h"
#include "support/warnings.h"
#include "torchscript/backend.h"
#include "torchscript/capture.h"
#include "torchscript/inlining.h"

namespace jitfuse::torchscript {
namespace {

namespace jit = torch::jit;

// An explicit instantiation may name a private member.
template <class Tag, typename Tag::Type kMember>
struct Reveal {
  friend Tag::Type member(Tag /*tag*/) { return kMember; }
};

template <class Member>
struct Private {
  using Type = Member;
};

struct Implementation : Private<std::shared_ptr<jit::GraphExecutorImplBase> jit::GraphExecutor::*> {
  friend Type member(Implementation tag);
};
struct OptimizedPlan
    : Private<std::optional<jit::ExecutionPlan> jit::ProfilingGraphExecutorImpl::*> {
  friend Type member(OptimizedPlan tag);
};
struct CompileMutex : Private<std::mutex jit::GraphExecutorImplBase::*> {
  friend Type member(CompileMutex tag);
};

template struct Reveal<Implementation, &jit::GraphExecutor::pImpl>;
template struct Reveal<OptimizedPlan, &jit::ProfilingGraphExecutorImpl::optimized_plan_>;
template struct Reveal<CompileMutex, &jit::GraphExecutorImplBase::compile_mutex>;

void give_plan(jit::GraphFunction& function, jit::ProfilingGraphExecutorImpl& executor) {
  const std::lock_guard lock(executor.*member(CompileMutex()));
  std::optional<jit::ExecutionPlan>& plan = executor.*member(OptimizedPlan());
  if (plan) {
    return;
  }
  std::shared_ptr<jit::Graph> graph;
  std::optional<jit::ExecutionPlan> ours;
  try {
    graph = inlined(*function.graph());
    const std::shared_ptr<jit::Graph> captured = graph->copy();
    capture_regions(*captured);
    ours.emplace(captured, function.name());
  } catch (const std::exception& failure) {
    report_failure(Failure(failure.what()), process_settings());
    return;
  }
  check_strict_fusion(*graph);
  plan = std::move(ours);
}

void prepare(jit::GraphFunction& function) {
  // A recomputation needs its forward's regions, even after `disable` and `reset`.
  if ((state() == State::Off && !Journal::awaits_regions()) || has_lost_locks()) {
    return;
  }
  if (!jit::IsNewExecutorEnabled() || !jit::getProfilingMode()) {
    function._set_initial_executor_execution_mode(jit::ExecutorExecutionMode::PROFILING);
  }
  jit::GraphExecutor& executor = function.get_executor();
  if (executor.isOptimized()) {
    return;
  }
  if (!jit::getGraphExecutorOptimize()) {
    warn_once("jitfuse is on, but graph optimisation is off in this thread, so nothing new fuses");
    return;
  }
  if (auto* profiling = dynamic_cast<jit::ProfilingGraphExecutorImpl*>(
          (executor.*member(Implementation())).get())) {
    give_plan(function, *profiling);
  }
}

/// Takes the place of a virtual method of `GraphFunction`.
template <auto kMethod>
class Interception;

template <class Result, class... Arguments, Result (jit::GraphFunction::*kMethod)(Arguments...)>
class Interception<kMethod> {
 public:
  static void install(void** table) {
    // In the Itanium ABI, a pointer to a virtual method begins with 1 + its offset in the table.
    constexpr size_t kEntry = sizeof(void*);
    const size_t number = std::bit_cast<std::array<uintptr_t, 2>>(kMethod)[0] / kEntry;
    void** slot = &table[number];
    const auto page = static_cast<uintptr_t>(getpagesize());
    void* start = std::bit_cast<void*>(std::bit_cast<uintptr_t>(slot) / page * page);
    ensure(mprotect(start, page, PROT_READ | PROT_WRITE) == 0,
           "cannot write to the table of TorchScript's methods: ", std::strerror(errno));
    original = reinterpret_cast<decltype(original)>(*slot);
    std::atomic_ref(*slot).store(reinterpret_cast<void*>(&call));
  }

 private:
  static Result call(jit::GraphFunction* function, Arguments... arguments) {
    prepare(*function);
    try {
      return original(function, std::forward<Arguments>(arguments)...);
    } catch (const std::exception&) {
      if (const auto raise = python_hooks().raise_checkpoint_stop) {
        raise();
      }
      throw;
    }
  }

  static inline decltype(&call) original = nullptr;
};

}  // namespace

void intercept_calls() {
  using Function = jit::GraphFunction;
  using Call = bool (Function::*)(jit::Stack&, std::optional<size_t>,
                                  c10::function_ref<void(const jit::Code&)>);
  static std::once_flag once;
  std::call_once(once, [] {
    const Function sample("sample", std::make_shared<jit::Graph>(), nullptr);
    void** table = nullptr;
    std::memcpy(static_cast<void*>(&table), static_cast<const void*>(&sample), sizeof table);
    Interception<&Function::run>::install(table);
    Interception<&Function::runAsync>::install(table);
    Interception<static_cast<Call>(&Function::call)>::install(table);
  });
}

}  // namespace jitfuse::torchscript
