#include "runtime/stepper.h"

#include <algorithm>

#include "support/counters.h"
#include "support/debug_stream.h"
#include "support/error.h"

namespace jitfuse::runtime {
namespace {

using compile::OperatorCall;
using Role = BufferUse::Role;

[[noreturn]] void blame(const Description& kernel, const std::string& fault) {
  std::vector<OperatorCall> suspects = kernel.operators;
  const bool is_assertion =
      fault.find("ASSERT") != std::string::npos || fault.find("out of range") != std::string::npos;
  if (is_assertion && std::ranges::any_of(suspects, &OperatorCall::checks_indices)) {
    std::erase_if(suspects, [](const OperatorCall& each) { return !each.checks_indices; });
  }
  const std::string text =
      str("the kernel ", kernel.label, " has faulted: ", fault, '\n', list_with_lines(suspects));
  say("fault", text);
  throw Unrecoverable("jitfuse: " + text);
}

class Stream : public Queue {
 public:
  Stream(const Target& target, const Run& run) : target_(target), run_(run) {}

  void push(const Launch& launch, std::span<const Argument> arguments,
            const Description& kernel) override {
    if (run_.settings.sync && !target_.is_capturing(run_.stream)) {
      launch_alone(launch, arguments, kernel);
    } else {
      launch.function->launch(launch, arguments, run_.stream);
    }
    count(Counter::launches);
    if (run_.observer != nullptr) {
      run_.observer->launched(launch, kernel, run_);
    }
  }

 private:
  void launch_alone(const Launch& launch, std::span<const Argument> arguments,
                    const Description& kernel) const {
    try {
      target_.synchronize(run_.stream);
    } catch (const Failure& failure) {
      throw Unrecoverable(str("jitfuse: work that is not a kernel of jitfuse's has faulted before ",
                              kernel.label, ": ", failure.what()));
    }
    try {
      launch.function->launch(launch, arguments, run_.stream);
      target_.synchronize(run_.stream);
    } catch (const std::runtime_error& fault) {
      blame(kernel, fault.what());
    }
  }

  const Target& target_;
  const Run& run_;
};

/// While launches wait for their graph, no buffer is released: another thread could get its memory,
/// and use it on the same stream before them.
class Stepper {
 public:
  Stepper(const Sequence& sequence, const Target& target, const Run& run, bool lets_go,
          Replayer* replayer)
      : sequence_(sequence),
        run_(run),
        stream_(target, run),
        lets_go_(lets_go),
        replayer_(replayer) {}

  void run() {
    for (size_t at = 0; at < sequence_.steps.size(); ++at) {
      const Step& step = sequence_.steps[at];
      allocate(step);
      if (run_.observer != nullptr) {
        run_.observer->before(step, run_);
      }
      try {
        launch(at);
      } catch (const Failure& failure) {
        if (irreversible_ || (step.writes_input && step.bundle.size() > 1)) {
          throw Unrecoverable(str(
              "jitfuse failed after it had begun to write to an input, or to free what backward "
              "had saved: ",
              failure.what()));
        }
        throw;
      }
      if (run_.observer != nullptr) {
        run_.observer->after(step, run_);
      }
      irreversible_ = irreversible_ || step.writes_input;
      for (; first_waiting_ <= at && (!waiting_ || waiting_->size() == 0); ++first_waiting_) {
        release(sequence_.steps[first_waiting_]);
      }
    }
    if (has_replayed_) {
      count(Counter::replays);
    }
  }

 private:
  void allocate(const Step& step) {
    for (const int buffer : step.begun) {
      if (const BufferUse& use = sequence_.buffers[buffer];
          use.role == Role::Intermediate && !use.from_library) {
        run_.buffers[buffer] = run_.framework.allocate(buffer, run_.registers[use.bytes]);
      } else if (use.role == Role::Output && !use.from_library && run_.buffers[buffer] == nullptr) {
        run_.buffers[buffer] = run_.framework.provide(buffer);
      }
    }
  }

  void launch(size_t at) {
    const Variant* const variant = run_.variants[at];
    if (variant == nullptr) {
      run_.framework.call(sequence_.steps[at].library.value(), run_.registers, run_.buffers);
      count(Counter::library_steps);
      return;
    }
    const int workspace = static_cast<int>(run_.buffers.size());
    const int64_t bytes = variant->workspace_bytes(run_.registers);
    variant->launch(run_.registers, run_.buffers,
                    bytes > 0 ? run_.framework.allocate(workspace, bytes) : nullptr,
                    waiting_ ? static_cast<Queue&>(*waiting_) : stream_, run_.settings);
    if (waiting_ && (bytes > 0 || ends_stretch(at))) {
      submit();
    }
    if (bytes > 0) {
      run_.framework.release(workspace);
    }
  }

  bool ends_stretch(size_t at) {
    /// The device takes longer to move so much than a graph saves the host.
    constexpr int64_t kMostHeldBytes = 32 << 20;
    for (const int buffer : sequence_.steps[at].ended) {
      const BufferUse& use = sequence_.buffers[buffer];
      held_bytes_ += use.role == Role::Intermediate ? run_.registers[use.bytes] : 0;
    }
    return at + 1 == run_.variants.size() || run_.variants[at + 1] == nullptr ||
           held_bytes_ > kMostHeldBytes;
  }

  void submit() {
    Launches& launches = waiting_.value();
    if (replayer_->replay_stretch(first_waiting_, launches, run_)) {
      has_replayed_ = true;
    } else {
      for (size_t at = 0; at < launches.size(); ++at) {
        launches[at].function->launch(launches[at], launches.arguments(at), run_.stream);
      }
    }
    count(Counter::launches, std::ssize(launches));
    launches.clear();
    held_bytes_ = 0;
  }

  void release(const Step& step) {
    for (const int buffer : step.ended) {
      if (const Role role = sequence_.buffers[buffer].role; role == Role::Intermediate) {
        run_.framework.release(buffer);
      } else if (role == Role::Input && lets_go_ && run_.framework.let_go(buffer)) {
        irreversible_ = true;
      }
    }
  }

  const Sequence& sequence_;
  const Run& run_;
  Stream stream_;
  bool lets_go_;
  Replayer* replayer_;
  std::optional<Launches> waiting_ =
      replayer_ != nullptr ? std::optional(Launches()) : std::nullopt;
  size_t first_waiting_ = 0;  ///< the first step whose buffers have not been released
  int64_t held_bytes_ = 0;
  bool irreversible_ = false;
  bool has_replayed_ = false;
};

}  // namespace

void launch_steps(const Sequence& sequence, const Target& target, const Run& run, bool lets_go,
                  Replayer* replayer) {
  Stepper(sequence, target, run, lets_go, replayer).run();
}

}  // namespace jitfuse::runtime
