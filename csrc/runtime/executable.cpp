#include "runtime/executable.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "compile/driver.h"
#include "compile/dumps.h"
#include "compile/twins.h"
#include "runtime/stepper.h"
#include "support/debug_stream.h"
#include "support/error.h"
#include "support/fork_and_exit.h"
#include "support/parallel.h"
#include "support/scratch.h"

namespace jitfuse::runtime {
namespace {

using compile::Likeness;

/// From this many variants of a kernel on, the next is one that serves every call.
constexpr size_t kMostVariants = 64;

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
                                  const Guards& call, const Settings& settings) {
  std::vector<const fusion::Bundle*> bundles;
  std::vector<Likeness> alone;
  bool may_share = !history.unsettled && !settings.line_info;
  for (const Step* step : steps) {
    alone.push_back({bundles.size()});
    bundles.push_back(&step->bundle);
    may_share = may_share && step->variants.size() == 0;
  }
  return may_share ? compile::find_twins(bundles, call) : alone;
}

}  // namespace

Executable::Executable(compile::Partition whole, size_t given_buffers, const Guards& guards,
                       Target& target, schedule::History history, ir::SizeProgram& sizes)
    : target_(target),
      sequence_(std::move(whole), given_buffers, sizes),
      replayer_(sequence_, target),
      history_(std::move(history)),
      first_symbols_(guards.symbols()),
      legend_(guards.legend()) {}

bool Executable::prepare(std::vector<int64_t>& registers, size_t reserved, const Caller& caller,
                         std::vector<const Variant*>& variants) {
  target_.require_context();
  registers.resize(std::max(registers.size(), used_registers_.load(std::memory_order_relaxed)));
  variants.resize(sequence_.steps.size());
  if (!choose(registers, variants) && !compile(registers, reserved, variants, caller)) {
    return false;
  }
  if (caller.stream != nullptr && may_be_refused(variants)) {
    target_.require_whole_device(caller.stream);
  }
  return true;
}

bool Executable::run(std::vector<int64_t>& registers, size_t reserved, std::span<void*> buffers,
                     Framework& framework, const Caller& caller) {
  Scratch<const Variant*> variants;
  if (!prepare(registers, reserved, caller, *variants)) {
    return false;
  }
  const Run run{caller, registers, *variants, buffers, framework};
  const bool pays = replayer_.pays(run);
  if (!pays || !replayer_.replay(run)) {
    // What is freed is lost to a fallback too.
    const bool proven = proven_.load(std::memory_order_relaxed);
    launch_steps(sequence_, target_, run, proven || !may_be_refused(run.variants),
                 pays && sequence_.library_steps > 0 ? &replayer_ : nullptr);
    if (!proven) {
      proven_ = true;
    }
  }
  return true;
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

bool Executable::compile(std::vector<int64_t>& registers, size_t reserved,
                         std::span<const Variant*> variants, const Caller& caller) {
  const Compiling marked;
  const std::lock_guard lock(compiling_);
  if (!collect(caller.waits)) {
    return false;
  }
  if (choose(registers, variants)) {
    return true;
  }
  const Timer timer(caller.settings, "scheduling and compiling a plan's kernels");
  std::shared_ptr<Batch> batch = write_variants(registers, reserved, variants, caller);
  if (!caller.waits) {
    target_.take_cached(batch->jobs, caller.settings);
  }
  if (caller.waits || batch->jobs.empty()) {
    batch->compile(target_, caller.settings);
  } else {
    std::thread(&Batch::compile, batch, std::ref(target_), std::cref(caller.settings)).detach();
  }
  batch_ = std::move(batch);
  const bool is_ready = collect(caller.waits);
  ensure(!is_ready || choose(registers, variants), "a kernel does not suit its own call");
  return is_ready;
}

auto Executable::write_variants(std::span<const int64_t> registers, size_t reserved,
                                std::span<const Variant*> variants, const Caller& caller)
    -> std::shared_ptr<Batch> {
  for (size_t symbol = 0; symbol < first_symbols_.size(); ++symbol) {
    if (registers[symbol] != first_symbols_[symbol]) {
      history_.varied[symbol] = true;
    }
  }
  const DeviceProperties device = limited(target_.properties(), caller.settings);
  const bool starts_early = device.has_dependent_launch() && sequence_.steps.size() > 1 &&
                            sequence_.is_launch_heavy(registers, device);
  const Guards call({registers.data(), registers.data() + reserved});
  std::vector<Step*> steps;
  for (size_t at = 0; at < variants.size(); ++at) {
    if (Step& step = sequence_.steps[at]; !step.library && variants[at] == nullptr) {
      steps.push_back(&step);
      tell_why(step, registers, caller);
    }
  }
  const std::vector<Likeness> twins = twins_among(steps, history_, call, caller.settings);
  std::vector<compile::GeneratedBundle> generated(steps.size());
  std::vector<size_t> models;
  for (size_t at = 0; at < steps.size(); ++at) {
    if (twins[at].model == at) {
      models.push_back(at);
    }
  }
  const auto generate = [&](size_t at) {
    schedule::History history = history_;
    history.unsettled = history.unsettled || steps[at]->variants.size() > 0;
    history.exhausted = steps[at]->variants.size() >= kMostVariants;
    Guards guards = call;
    generated[at] = compile::generate(steps[at]->bundle, starts_early,
                                      {caller.settings, target_.properties(), history, guards});
  };
  if (compile::is_generation_logged(caller.settings)) {
    in_parallel(1, [&](size_t /*only*/) { std::ranges::for_each(models, generate); });
  } else {  // the largest go first, so that none is left to run alone at the end
    std::ranges::stable_sort(models, std::greater<>(),
                             [&](size_t at) { return nodes_of(steps[at]->bundle); });
    in_parallel(models.size(), [&](size_t number) { generate(models[number]); });
  }

  auto batch = std::make_shared<Batch>();
  size_t next_register = std::max(used_registers_.load(), reserved);
  for (size_t at = 0; at < steps.size(); ++at) {
    auto variant = std::make_unique<Variant>(steps[at]->bundle, generated[twins[at].model],
                                             twins[at].conditions, next_register, batch->jobs);
    next_register = variant->end_register();
    batch->variants.emplace_back(steps[at], std::move(variant));
  }
  used_registers_ = next_register;
  return batch;
}

void Executable::Batch::compile(Target& target, const Settings& settings) {
  try {
    target.compile(jobs, settings);
    promise.set_value();
  } catch (const std::exception&) {
    promise.set_exception(std::current_exception());
  }
}

bool Executable::collect(bool waits) {
  if (!batch_) {
    return true;
  }
  if (!waits && batch_->compiled.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    return false;
  }
  const std::shared_ptr<Batch> batch = std::exchange(batch_, nullptr);
  batch->compiled.get();
  proven_ = false;
  for (auto& [step, variant] : batch->variants) {
    step->variants.append(std::move(variant));
  }
  return true;
}

void Executable::tell_why(const Step& step, std::span<const int64_t> registers,
                          const Caller& caller) const {
  if (step.variants.size() == 0 ||
      (caller.observer == nullptr && !caller.settings.prints(Dump::guards))) {
    return;
  }
  const std::string reason = join(
      step.variants.map([&](const Variant& each) { return each.objection(legend_, registers); }),
      "\n");
  dump(caller.settings, Dump::guards, "a new kernel", [&] { return std::string_view(reason); });
  if (caller.observer != nullptr) {
    caller.observer->recompiles(reason);
  }
}

}  // namespace jitfuse::runtime
