#include "runtime/executable.h"

#include "runtime/pipeline.h"
#include "support/error.h"

namespace jitfuse::runtime {
namespace {

/// From this many variants of a kernel on, the next is one that serves every call.
constexpr size_t kMostVariants = 64;

}  // namespace

Executable::Executable(Partition whole, size_t given_buffers, std::vector<int64_t> symbols,
                       Target& target, schedule::History history, ir::SizeProgram& sizes)
    : target_(target),
      given_buffers_(given_buffers),
      history_(std::move(history)),
      first_symbols_(std::move(symbols)) {
  for (size_t at = given_buffers_; at < whole.buffers.size(); ++at) {
    const ir::Buffer& buffer = whole.buffers[at];
    intermediate_bytes_.push_back(sizes.compute(buffer.length * bytes(buffer.dtype)));
  }
  std::map<int, Step*> last_users;
  for (fusion::Bundle& bundle : whole.bundles) {
    writes_input_early_ = writes_input_early_ || (!steps_.empty() && steps_.back().writes_input);
    Step& step = steps_.emplace_back();
    step.bundle = std::move(bundle);
    for (const fusion::Segment& segment : step.bundle) {
      for (const ir::Store& store : segment.program.stores) {
        step.writes_input = step.writes_input || segment.program.buffers[store.buffer].address != 0;
      }
      for (const int buffer : segment.buffers) {
        const int intermediate = buffer - static_cast<int>(given_buffers_);
        if (intermediate >= 0 && last_users.insert_or_assign(intermediate, &step).second) {
          step.allocated.push_back(intermediate);
        }
      }
    }
  }
  for (const auto& [intermediate, step] : last_users) {
    step->released.push_back(intermediate);
  }
}

void Executable::run(std::vector<int64_t>& registers, size_t reserved, std::vector<void*>& buffers,
                     Workspace& workspace, void* stream) {
  if (writes_input_early_) {
    // A kernel that does not compile must be known while the inputs are still as they were.
    for (Step& step : steps_) {
      prepare(step, registers, reserved);
    }
  }
  buffers.resize(given_buffers_ + intermediate_bytes_.size());
  const int spare = static_cast<int>(intermediate_bytes_.size());
  bool irreversible = false;
  for (Step& step : steps_) {
    const Variant& variant = prepare(step, registers, reserved);
    for (const int intermediate : step.allocated) {
      buffers[given_buffers_ + intermediate] =
          workspace.allocate(intermediate, registers[intermediate_bytes_[intermediate]]);
    }
    const int64_t bytes = variant.workspace_bytes(registers);
    try {
      variant.launch(registers, buffers, bytes > 0 ? workspace.allocate(spare, bytes) : nullptr,
                     stream);
    } catch (const Failure& failure) {
      if (irreversible || (step.writes_input && step.bundle.size() > 1)) {
        throw IrreversibleFailure(
            str("jitfuse failed after it had begun to write to an input: ", failure.what()));
      }
      throw;
    }
    irreversible = irreversible || step.writes_input;
    if (bytes > 0) {
      workspace.release(spare);
    }
    for (const int intermediate : step.released) {
      workspace.release(intermediate);
    }
  }
}

const Variant& Executable::prepare(Step& step, std::vector<int64_t>& registers, size_t reserved) {
  const Variant* variant =
      step.variants.find([&](const Variant& each) { return each.prepare(registers); });
  return variant != nullptr ? *variant : compile(step, registers, reserved);
}

const Variant& Executable::compile(Step& step, std::vector<int64_t>& registers, size_t reserved) {
  const std::lock_guard lock(compiling_);
  const auto serves = [&](const Variant& each) { return each.prepare(registers); };
  if (const Variant* raced = step.variants.find(serves)) {
    return *raced;
  }
  for (size_t symbol = 0; symbol < first_symbols_.size(); ++symbol) {
    if (registers[symbol] != first_symbols_[symbol]) {
      history_.varied[symbol] = true;
    }
  }
  schedule::History history = history_;
  history.unsettled = history.unsettled || step.variants.size() > 0;
  history.exhausted = step.variants.size() >= kMostVariants;
  auto variant = std::make_unique<Variant>(step.bundle, target_, history,
                                           std::span(registers.data(), reserved));
  ensure(serves(*variant), "a kernel does not suit the call that it was made for");
  return step.variants.append(std::move(variant));
}

}  // namespace jitfuse::runtime
