#include "runtime/executable.h"

#include <algorithm>
#include <thread>

#include "runtime/draft.h"
#include "runtime/dumps.h"
#include "runtime/twins.h"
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

bool may_be_refused(std::span<const Variant* const> variants) {
  return std::ranges::any_of(variants, [](const Variant* variant) {
    return variant != nullptr && variant->may_be_refused();
  });
}

int nodes_of(const fusion::Bundle& bundle) {
  int nodes = 0;
  for (const fusion::Segment& segment : bundle) {
    nodes += segment.program.graph.size();
  }
  return nodes;
}

/// Twins need each other's alignment, which would be one more thing to change once sizes do. And
/// with line information their sources differ.
std::vector<Likeness> twins_among(const std::vector<Step*>& steps, const schedule::History& history,
                                  const ir::Guards& call) {
  std::vector<const fusion::Bundle*> bundles;
  std::vector<Likeness> alone;
  bool may_share = !history.unsettled && !debugging().line_info;
  for (const Step* step : steps) {
    alone.push_back({bundles.size()});
    bundles.push_back(&step->bundle);
    may_share = may_share && step->variants.size() == 0;
  }
  return may_share ? find_twins(bundles, call) : alone;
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

void Executable::prepare(std::vector<int64_t>& registers, size_t reserved, void* stream,
                         Watcher* watcher, bool waits) {
  Scratch<const Variant*> variants;
  prepare(registers, reserved, *variants, stream, watcher, waits);
}

void Executable::prepare(std::vector<int64_t>& registers, size_t reserved,
                         std::vector<const Variant*>& variants, void* stream, Watcher* watcher,
                         bool waits) {
  target_.require_context();
  registers.resize(std::max(registers.size(), used_registers_.load(std::memory_order_relaxed)));
  variants.resize(sequence_.steps.size());
  if (!choose(registers, variants)) {
    compile(registers, reserved, variants, watcher, waits);
  }
  if (stream != nullptr && may_be_refused(variants)) {
    target_.require_whole_device(stream);
  }
}

void Executable::run(std::vector<int64_t>& registers, size_t reserved, std::span<void*> buffers,
                     Framework& framework, void* stream, Watcher* watcher, bool waits) {
  Scratch<const Variant*> variants;
  prepare(registers, reserved, *variants, stream, watcher, waits);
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
  const Compiling marked;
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
  const DeviceProperties device = limited_by_settings(target_.properties());
  const bool starts_early = device.has_dependent_launch() && sequence_.steps.size() > 1 &&
                            sequence_.is_bound_by_host(registers, device);
  const ir::Guards call({registers.data(), registers.data() + reserved});
  std::vector<Step*> steps;
  for (size_t at = 0; at < variants.size(); ++at) {
    if (Step& step = sequence_.steps[at]; !step.library && variants[at] == nullptr) {
      steps.push_back(&step);
    }
  }
  const std::vector<Likeness> twins = twins_among(steps, history_, call);
  std::vector<std::unique_ptr<Draft>> drafts(steps.size());
  std::vector<size_t> models;
  for (size_t at = 0; at < steps.size(); ++at) {
    if (twins[at].model == at) {
      models.push_back(at);
    }
  }
  // The largest go first, so that none is left to run alone at the end.
  std::ranges::stable_sort(models, std::greater<>(),
                           [&](size_t at) { return nodes_of(steps[at]->bundle); });
  const auto print = [&](Draft& draft) {
    draft.print(starts_early, target_.properties().architecture);
  };
  const bool in_order = are_orders_watched();
  in_parallel(models.size(), [&](size_t number) {
    const Step& step = *steps[models[number]];
    schedule::History history = history_;
    history.unsettled = history.unsettled || step.variants.size() > 0;
    history.exhausted = step.variants.size() >= kMostVariants;
    auto& draft = drafts[models[number]] =
        std::make_unique<Draft>(step.bundle, device, history, call);
    if (!in_order) {
      print(*draft);
    }
  });

  auto batch = std::make_shared<Batch>();
  size_t next_register = std::max(used_registers_.load(), reserved);
  for (size_t at = 0; at < steps.size(); ++at) {
    tell_why(*steps[at], registers, watcher);
    if (in_order && drafts[at]) {
      print(*drafts[at]);
    }
    auto variant = std::make_unique<Variant>(steps[at]->bundle, *drafts[twins[at].model],
                                             twins[at].conditions, next_register, batch->orders);
    next_register = variant->end_register();
    batch->variants.emplace_back(steps[at], std::move(variant));
  }
  used_registers_ = next_register;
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
  const bool lets_go = proven || !may_be_refused(run.variants);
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
