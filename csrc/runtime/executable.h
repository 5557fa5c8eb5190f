#pragma once

#include <future>
#include <mutex>

#include "runtime/replay.h"
#include "schedule/history.h"

namespace jitfuse::runtime {

/// The kernels and library steps of a program. A kernel is compiled when a call first needs it, and
/// again, as another variant, when a call's sizes or alignment suit no schedule so far.
class Executable {
 public:
  /// What it needs of a call's sizes is appended to `sizes`, which a call must have run. `guards`
  /// are those of the traced call.
  Executable(compile::Partition whole, size_t given_buffers, const Guards& guards, Target& target,
             schedule::History history, ir::SizeProgram& sizes);

  /// How many buffers a run has: the program's, and then the intermediates.
  size_t buffers() const { return sequence_.buffers.size(); }

  /// Whether such a call is launched step by step, so that its outputs may be left for
  /// `Framework::provide`.
  bool takes_outputs_late(std::span<const int64_t> registers) const {
    return sequence_.steps.size() > 1 &&
           !sequence_.is_launch_heavy(registers, target_.properties());
  }

  /// Does all that `run` does before it launches anything, which is nearly all that can fail.
  bool prepare(std::vector<int64_t>& registers, size_t reserved, const Caller& caller,
               std::vector<const Variant*>& variants);

  /// The first `reserved` registers hold the results of `sizes`, and more are added. All kernels
  /// are compiled before the first one runs. It is false, and nothing has run, if the caller does
  /// not wait and they are not ready.
  [[nodiscard]] bool run(std::vector<int64_t>& registers, size_t reserved, std::span<void*> buffers,
                         Framework& framework, const Caller& caller);

 private:
  /// Variants and the kernels that they wait for. A thread that compiles them may outlive the plan.
  struct Batch {
    std::vector<std::pair<Step*, std::unique_ptr<Variant>>> variants;
    std::vector<device::CompileJob> jobs;
    std::promise<void> promise;
    std::future<void> compiled = promise.get_future();

    void compile(Target& target, const Settings& settings);
  };

  /// Gives each step without a variant one that serves the call, and says whether all have one.
  bool choose(std::vector<int64_t>& registers, std::span<const Variant*> variants) const;
  bool compile(std::vector<int64_t>& registers, size_t reserved, std::span<const Variant*> variants,
               const Caller& caller);
  /// A variant for each step that has none in `variants`.
  std::shared_ptr<Batch> write_variants(std::span<const int64_t> registers, size_t reserved,
                                        std::span<const Variant*> variants, const Caller& caller);
  /// Gives the steps their new variants once those are compiled, or throws what compiling has
  /// thrown. It is false if they are not yet.
  bool collect(bool waits);
  void tell_why(const Step& step, std::span<const int64_t> registers, const Caller& caller) const;

  Target& target_;
  Sequence sequence_;
  Replayer replayer_;
  std::mutex compiling_;
  std::shared_ptr<Batch> batch_;  ///< until it is collected
  schedule::History history_;
  std::vector<int64_t> first_symbols_;
  ir::Legend legend_;
  std::atomic<size_t> used_registers_ = 0;
  std::atomic<bool> proven_ = false;  ///< it has been launched since it got its newest variants
};

}  // namespace jitfuse::runtime
