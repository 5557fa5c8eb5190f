#pragma once

#include <future>
#include <mutex>

#include "runtime/replay.h"
#include "support/error.h"

namespace jitfuse::runtime {

/// The kernels and library steps of a program. The kernels are compiled when a call first needs
/// them, and again, as other variants, when a call's sizes or alignment do not suit the schedules
/// so far.
class Executable {
 public:
  /// What it needs of a call's sizes is appended to `sizes`, which a call must have run. `guards`
  /// are those of the traced call.
  Executable(Partition whole, size_t given_buffers, const ir::Guards& guards, Target& target,
             schedule::History history, ir::SizeProgram& sizes);

  /// How many buffers a run has: the program's, and then the intermediates.
  size_t buffers() const { return sequence_.buffers.size(); }

  /// Whether such a call is launched step by step, so that its outputs may be left for
  /// `Framework::provide`.
  bool takes_outputs_late(std::span<const int64_t> registers) const {
    return sequence_.steps.size() > 1 &&
           !sequence_.is_bound_by_host(registers, target_.properties());
  }

  /// Does all that `run` does before it launches anything, which is nearly all that can fail.
  void prepare(std::vector<int64_t>& registers, size_t reserved, void* stream, Watcher* watcher,
               bool waits);

  /// The first `reserved` registers hold the results of `sizes`, and more are added. All kernels
  /// are compiled before the first one runs; unless it `waits`, by another thread.
  void run(std::vector<int64_t>& registers, size_t reserved, std::span<void*> buffers,
           Framework& framework, void* stream, Watcher* watcher, bool waits);

 private:
  /// Variants and the kernels that they wait for. A thread that compiles them may outlive the plan.
  struct Batch {
    std::vector<std::pair<Step*, std::unique_ptr<Variant>>> variants;
    std::vector<Order> orders;
    std::promise<void> promise;
    std::future<void> compiled = promise.get_future();

    void compile(Target& target);
  };

  void prepare(std::vector<int64_t>& registers, size_t reserved,
               std::vector<const Variant*>& variants, void* stream, Watcher* watcher, bool waits);
  /// Finds the variants that serve the call for the steps that have none yet, and says whether all
  /// have one now.
  bool choose(std::vector<int64_t>& registers, std::span<const Variant*> variants) const;
  void compile(std::vector<int64_t>& registers, size_t reserved, std::span<const Variant*> variants,
               Watcher* watcher, bool waits);
  /// A variant for each step that has none in `variants`.
  std::shared_ptr<Batch> write_variants(std::span<const int64_t> registers, size_t reserved,
                                        std::span<const Variant*> variants, Watcher* watcher);
  /// Gives the steps their new variants once those are compiled, or throws what compiling has
  /// thrown.
  void collect(bool waits);
  void tell_why(const Step& step, std::span<const int64_t> registers, Watcher* watcher) const;
  void launch(const Run& run);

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
