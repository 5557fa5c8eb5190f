#include "runtime/executable.h"

#include <algorithm>
#include <thread>

#include "runtime/built.h"
#include "support/counters.h"
#include "support/debug_stream.h"
#include "support/error.h"
#include "support/exit_gate.h"
#include "support/parallel.h"
#include "support/scratch.h"

namespace jitfuse::runtime {
namespace {

using Role = BufferUse::Role;

/// From this many variants of a kernel on, the next is one that serves every call.
constexpr size_t kMostVariants = 64;

[[noreturn]] void blame(const Description& kernel, const std::string& fault) {
  std::vector<Operator> suspects = kernel.operators;
  const bool is_assertion =
      fault.find("ASSERT") != std::string::npos || fault.find("out of range") != std::string::npos;
  if (is_assertion && std::ranges::any_of(suspects, &Operator::checks_indices)) {
    std::erase_if(suspects, [](const Operator& each) { return !each.checks_indices; });
  }
  const std::string text =
      str("the kernel ", kernel.label, " has faulted: ", fault, '\n', list_with_lines(suspects));
  say("fault", text);
  throw Unrecoverable("jitfuse: " + text);
}

class Stream : public Queue {
 public:
  Stream(const Target& target, const Run& run) : target_(target), run_(run) {}

  void push(const Launch& launch, std::span<const Argument> arguments) override {
    if (debugging().synchronizes && !target_.is_capturing(run_.stream)) {
      launch_alone(launch, arguments);
    } else {
      launch.function->launch(launch, arguments, run_.stream);
    }
    count(Counter::launches);
    if (run_.watcher != nullptr) {
      run_.watcher->launched(launch, run_);
    }
  }

 private:
  void launch_alone(const Launch& launch, std::span<const Argument> arguments) const {
    try {
      target_.synchronize(run_.stream);
    } catch (const Failure& failure) {
      throw Unrecoverable(str("jitfuse: work that is not a kernel of jitfuse's has faulted before ",
                              launch.description->label, ": ", failure.what()));
    }
    try {
      launch.function->launch(launch, arguments, run_.stream);
      target_.synchronize(run_.stream);
    } catch (const std::runtime_error& fault) {
      blame(*launch.description, fault.what());
    }
  }

  const Target& target_;
  const Run& run_;
};

}  // namespace

Executable::Executable(Partition whole, size_t given_buffers, const ir::Guards& guards,
                       Target& target, schedule::History history, ir::SizeProgram& sizes)
    : target_(target),
      sequence_(std::move(whole), given_buffers, sizes),
      replayer_(sequence_, target),
      history_(std::move(history)),
      first_symbols_(guards.symbols()),
      legend_(guards.legend()) {}

void Executable::run(std::vector<int64_t>& registers, size_t reserved, std::span<void*> buffers,
                     Framework& framework, void* stream, Watcher* watcher, bool waits) {
  target_.require_context();
  registers.resize(std::max(registers.size(), used_registers_.load(std::memory_order_relaxed)));
  Scratch<const Variant*> variants;
  variants->resize(sequence_.steps.size());
  if (!choose(registers, *variants)) {
    compile(registers, reserved, *variants, watcher, waits);
  }
  const Run run{registers, *variants, buffers, framework, stream, watcher};
  if (watcher != nullptr || debugging().watches_launches() || !replayer_.replay(run)) {
    launch(run);
  }
}

bool Executable::choose(std::vector<int64_t>& registers, std::span<const Variant*> variants) const {
  bool complete = true;
  auto variant = variants.begin();
  for (const Step& step : sequence_.steps) {
    if (!step.library && *variant == nullptr) {
      *variant = step.variants.find([&](const Variant& each) { return each.prepare(registers); });
      complete = complete && *variant != nullptr;
    }
    ++variant;
  }
  return complete;
}

void Executable::compile(std::vector<int64_t>& registers, size_t reserved,
                         std::span<const Variant*> variants, Watcher* watcher, bool waits) {
  const BeforeExit alive;
  const std::lock_guard lock(compiling_);
  collect(waits);
  if (choose(registers, variants)) {
    return;
  }
  const Timer timer("scheduling and compiling a plan's kernels");
  std::shared_ptr<Batch> batch = write_variants(registers, reserved, variants, watcher);
  if (!waits) {
    target_.take_cached(batch->orders);
  }
  if (waits || batch->orders.empty()) {
    batch->compile(target_);
  } else {
    std::thread([batch, &target = target_] { batch->compile(target); }).detach();
  }
  batch_ = std::move(batch);
  collect(waits);
  ensure(choose(registers, variants), "a kernel does not suit the call that it was made for");
}

std::shared_ptr<Executable::Batch> Executable::write_variants(std::span<const int64_t> registers,
                                                              size_t reserved,
                                                              std::span<const Variant*> variants,
                                                              Watcher* watcher) {
  for (size_t symbol = 0; symbol < first_symbols_.size(); ++symbol) {
    if (registers[symbol] != first_symbols_[symbol]) {
      history_.varied[symbol] = true;
    }
  }
  Variant::Setting setting{.device = limited_by_settings(target_.properties()),
                           .first_register = std::max(used_registers_.load(), reserved),
                           .architecture = target_.properties().architecture};
  setting.starts_early = setting.device.has_dependent_launch() && sequence_.steps.size() > 1 &&
                         sequence_.is_bound_by_host(registers, setting.device);
  std::vector<Step*> steps;
  for (size_t at = 0; at < variants.size(); ++at) {
    if (Step& step = sequence_.steps[at]; !step.library && variants[at] == nullptr) {
      steps.push_back(&step);
    }
  }
  std::vector<Draft> drafts(steps.size());
  in_parallel(steps.size(), [&](size_t at) {
    const size_t earlier = steps[at]->variants.size();
    schedule::History history = history_;
    history.unsettled = history.unsettled || earlier > 0;
    history.exhausted = earlier >= kMostVariants;
    auto& [kernels, guards] = drafts[at];
    guards = ir::Guards({registers.data(), registers.data() + reserved});
    kernels = build_kernels(steps[at]->bundle, setting.device, history, guards);
  });
  // In order, since that is how people read the dumps.
  auto batch = std::make_shared<Batch>();
  for (size_t at = 0; at < steps.size(); ++at) {
    tell_why(*steps[at], registers, watcher);
    auto variant =
        std::make_unique<Variant>(steps[at]->bundle, std::move(drafts[at]), setting, batch->orders);
    setting.first_register = variant->end_register();
    batch->variants.emplace_back(steps[at], std::move(variant));
  }
  used_registers_ = setting.first_register;
  return batch;
}

void Executable::Batch::compile(Target& target) {
  try {
    target.compile(orders);
    promise.set_value();
  } catch (const std::exception&) {
    promise.set_exception(std::current_exception());
  }
}

void Executable::collect(bool waits) {
  if (!batch_) {
    return;
  }
  if (!waits && batch_->compiled.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    throw StillCompiling();
  }
  const std::shared_ptr<Batch> batch = std::exchange(batch_, nullptr);
  batch->compiled.get();
  proven_ = false;
  for (auto& [step, variant] : batch->variants) {
    step->variants.append(std::move(variant));
  }
}

void Executable::tell_why(const Step& step, std::span<const int64_t> registers,
                          Watcher* watcher) const {
  if (step.variants.size() == 0 || (watcher == nullptr && !debugging().prints(Dump::guards))) {
    return;
  }
  const std::string reason = join(
      step.variants.map([&](const Variant& each) { return each.objection(legend_, registers); }),
      "\n");
  dump(Dump::guards, "a new kernel", [&] { return std::string_view(reason); });
  if (watcher != nullptr) {
    watcher->recompiles(reason);
  }
}

void Executable::launch(const Run& run) {
  const int workspace = static_cast<int>(run.buffers.size());
  Stream queue(target_, run);
  bool irreversible = false;
  // What is freed is lost to a fallback too.
  const bool proven = proven_.load(std::memory_order_relaxed);
  const bool lets_go = proven || std::ranges::none_of(run.variants, [](const Variant* variant) {
                         return variant != nullptr && variant->may_be_refused();
                       });
  auto next = run.variants.begin();
  for (const Step& step : sequence_.steps) {
    const Variant* variant = *next++;
    for (const int buffer : step.begun) {
      if (const BufferUse& use = sequence_.buffers[buffer];
          use.role == Role::Intermediate && !use.from_library) {
        run.buffers[buffer] = run.framework.allocate(buffer, run.registers[use.bytes]);
      } else if (use.role == Role::Output && !use.from_library && run.buffers[buffer] == nullptr) {
        run.buffers[buffer] = run.framework.provide(buffer);
      }
    }
    if (run.watcher != nullptr) {
      run.watcher->before(step, run);
    }
    try {
      if (step.library) {
        run.framework.call(*step.library, run.registers, run.buffers);
        count(Counter::library_steps);
      } else if (const int64_t bytes = variant->workspace_bytes(run.registers); bytes > 0) {
        variant->launch(run.registers, run.buffers, run.framework.allocate(workspace, bytes),
                        queue);
        run.framework.release(workspace);
      } else {
        variant->launch(run.registers, run.buffers, nullptr, queue);
      }
    } catch (const Failure& failure) {
      if (irreversible || (step.writes_input && step.bundle.size() > 1)) {
        throw Unrecoverable(
            str("jitfuse failed after it had begun to write to an input, or to free what backward "
                "had saved: ",
                failure.what()));
      }
      throw;
    }
    if (run.watcher != nullptr) {
      run.watcher->after(step, run);
    }
    irreversible = irreversible || step.writes_input;
    for (const int buffer : step.ended) {
      if (const Role role = sequence_.buffers[buffer].role; role == Role::Intermediate) {
        run.framework.release(buffer);
      } else if (role == Role::Input && lets_go && run.framework.let_go(buffer)) {
        irreversible = true;
      }
    }
  }
  if (!proven) {
    proven_ = true;
  }
}

}  // namespace jitfuse::runtime
