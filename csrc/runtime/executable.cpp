#include "runtime/executable.h"

#include "support/counters.h"
#include "support/error.h"
#include "support/scratch.h"

namespace jitfuse::runtime {
namespace {

using Role = BufferUse::Role;

/// From this many variants of a kernel on, the next is one that serves every call.
constexpr size_t kMostVariants = 64;

class Stream : public Queue {
 public:
  explicit Stream(void* stream) : stream_(stream) {}

  void push(const Launch& launch, std::span<const Argument> arguments) override {
    launch.function->launch(launch, arguments, stream_);
    count(Counter::launches);
  }

 private:
  void* stream_;
};

}  // namespace

Executable::Executable(Partition whole, size_t given_buffers, std::vector<int64_t> symbols,
                       Target& target, schedule::History history, ir::SizeProgram& sizes)
    : target_(target),
      sequence_(std::move(whole), given_buffers, sizes),
      replayer_(sequence_, target),
      history_(std::move(history)),
      first_symbols_(std::move(symbols)) {}

void Executable::run(std::vector<int64_t>& registers, size_t reserved, std::span<void*> buffers,
                     Framework& framework, void* stream) {
  registers.resize(std::max(registers.size(), used_registers_.load(std::memory_order_relaxed)));
  Scratch<const Variant*> variants;
  variants->resize(sequence_.steps.size());
  if (!choose(registers, *variants)) {
    compile(registers, reserved, *variants);
  }
  const Run run{registers, *variants, buffers, framework, stream};
  if (!replayer_.replay(run)) {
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
                         std::span<const Variant*> variants) {
  const std::lock_guard lock(compiling_);
  choose(registers, variants);  // another thread may have been first
  for (size_t symbol = 0; symbol < first_symbols_.size(); ++symbol) {
    if (registers[symbol] != first_symbols_[symbol]) {
      history_.varied[symbol] = true;
    }
  }
  Variant::Setting setting{limited_by_settings(target_.properties()), history_,
                           std::span(registers).first(reserved),
                           std::max(used_registers_.load(), reserved)};
  setting.starts_early = setting.device.has_dependent_launch() && sequence_.steps.size() > 1 &&
                         sequence_.is_bound_by_host(registers, setting.device);
  if (const char* t = std::getenv("JITFUSE_PDL")) {
    setting.starts_early = t[0] == '1';
  }  // DEV
  std::vector<Order> orders;
  std::vector<std::pair<Step*, std::unique_ptr<Variant>>> made;
  for (size_t at = 0; at < variants.size(); ++at) {
    if (Step& step = sequence_.steps[at]; !step.library && variants[at] == nullptr) {
      setting.history.unsettled = history_.unsettled || step.variants.size() > 0;
      setting.history.exhausted = step.variants.size() >= kMostVariants;
      made.emplace_back(&step, std::make_unique<Variant>(step.bundle, setting, orders));
      setting.first_register = made.back().second->end_register();
    }
  }
  target_.compile(orders);
  used_registers_ = setting.first_register;
  for (auto& [step, variant] : made) {
    step->variants.append(std::move(variant));
  }
  ensure(choose(registers, variants), "a kernel does not suit the call that it was made for");
}

void Executable::launch(const Run& run) const {
  const int workspace = static_cast<int>(run.buffers.size());
  Stream queue(run.stream);
  bool irreversible = false;
  auto next = run.variants.begin();
  for (const Step& step : sequence_.steps) {
    const Variant* variant = *next++;
    for (const int buffer : step.begun) {
      if (const BufferUse& use = sequence_.buffers[buffer];
          use.role == Role::Intermediate && !use.from_library) {
        run.buffers[buffer] = run.framework.allocate(buffer, run.registers[use.bytes]);
      }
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
        throw IrreversibleFailure(
            str("jitfuse failed after it had begun to write to an input: ", failure.what()));
      }
      throw;
    }
    irreversible = irreversible || step.writes_input;
    for (const int buffer : step.ended) {
      if (sequence_.buffers[buffer].role == Role::Intermediate) {
        run.framework.release(buffer);
      }
    }
  }
}

}  // namespace jitfuse::runtime
