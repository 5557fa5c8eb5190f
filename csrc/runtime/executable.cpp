#include "runtime/executable.h"

#include "runtime/pipeline.h"
#include "support/error.h"

namespace jitfuse::runtime {
namespace {

/// From this many variants of a kernel on, the next is one that serves every call.
constexpr size_t kMostVariants = 64;

}  // namespace

Executable::Executable(const ir::Program& traced, const ir::Guards& guards, Target& target,
                       schedule::History history, ir::SizeProgram& sizes)
    : target_(target),
      given_buffers_(traced.buffers.size()),
      history_(std::move(history)),
      first_symbols_(guards.symbols()) {
  fusion::Segmentation whole = partition(traced, target.properties(), guards);
  for (size_t at = given_buffers_; at < whole.buffers.size(); ++at) {
    const ir::Buffer& buffer = whole.buffers[at];
    intermediate_bytes_.push_back(sizes.compute(buffer.length * bytes(buffer.dtype)));
  }
  std::map<int, Step*> last_users;
  for (fusion::Segment& segment : whole.segments) {
    Step& step = steps_.emplace_back();
    step.segment = std::move(segment);
    for (const int buffer : step.segment.buffers) {
      const int intermediate = buffer - static_cast<int>(given_buffers_);
      if (intermediate >= 0 && last_users.insert_or_assign(intermediate, &step).second) {
        step.allocated.push_back(intermediate);
      }
    }
  }
  for (const auto& [intermediate, step] : last_users) {
    step->released.push_back(intermediate);
  }
}

void Executable::run(std::vector<int64_t>& registers, size_t reserved, std::vector<void*>& buffers,
                     Workspace& workspace, void* stream) {
  buffers.resize(given_buffers_ + intermediate_bytes_.size());
  for (Step& step : steps_) {
    const Variant* variant =
        step.variants.find([&](const Variant& each) { return each.prepare(registers); });
    if (variant == nullptr) {
      variant = &compile(step, registers, reserved);
    }
    for (const int intermediate : step.allocated) {
      buffers[given_buffers_ + intermediate] =
          workspace.allocate(intermediate, registers[intermediate_bytes_[intermediate]]);
    }
    if (const int64_t bytes = variant->workspace_bytes(registers); bytes > 0) {
      const int spare = static_cast<int>(intermediate_bytes_.size());
      variant->launch(registers, buffers, workspace.allocate(spare, bytes), stream);
      workspace.release(spare);
    } else {
      variant->launch(registers, buffers, nullptr, stream);
    }
    for (const int intermediate : step.released) {
      workspace.release(intermediate);
    }
  }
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
  auto variant = std::make_unique<Variant>(step.segment, target_, history,
                                           std::span(registers.data(), reserved));
  ensure(serves(*variant), "a kernel does not suit the call that it was made for");
  return step.variants.append(std::move(variant));
}

}  // namespace jitfuse::runtime
