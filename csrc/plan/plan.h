#pragma once

#include "plan/coefficient_check.h"
#include "plan/steps.h"
#include "runtime/executable.h"

namespace jitfuse {

/// For one instruction or one backward. Plans are tried one by one, so past this many, searching
/// costs more than fusing gains.
constexpr size_t kMostPlans = 256;

constexpr const char* kStillCompiling = "its kernels are being compiled";

/// The state outside its arguments that an operator's result depends on.
struct Mode {
  c10::DispatchKeySet excluded;  ///< which shows autocast and inference mode
  c10::ScalarType default_dtype;
  c10::ScalarType autocast_dtype_cpu;
  c10::ScalarType autocast_dtype_cuda;
  bool grad;
  bool deterministic;
  bool fills_empty;
  bool emulating;
  bool saves_as_eager;

  static Mode current(bool emulating, const Settings& settings);
  /// Whether a dispatch mode, a functorch transform or the tracer is active, which must.
  static bool sees_each_operator();
  bool operator==(const Mode&) const = default;
};

class Derivative;

/// The nodes that a plan adds to autograd's graph. They refer to edges by number: first those that
/// the plan inherits, then those of `sources`, then those of the nodes' outputs.
struct AutogradNodes {
  struct Output {
    int slot;
    bool made_here;  ///< or else it came from outside
  };
  struct Saved {
    int slot;
    bool itself = true;  ///< as in `SavedTensors::add`
  };
  struct Node {
    std::shared_ptr<Derivative> derivative;
    std::vector<int> inputs;
    std::vector<Output> outputs;
    std::vector<Saved> saved;
  };
  std::vector<int> sources;  ///< slots
  std::vector<Node> nodes;
  size_t symbols = 0;
};

/// How to get from one instruction to a later one, for every call that passes the checks.
struct Plan {
  enum class End : uint8_t {
    Continue,   ///< at `exit`, with another plan unless that is the region's end
    Cut,        ///< ATen runs instruction `exit`
    Read,       ///< the host reads the count of `Bytecode::reading`, and goes on at `exit`
    Interpret,  ///< such calls cannot be fused at all
  };

  /// The count with which it ends comes through a `HostWord`, and goes to a slot of its own.
  struct Counted {
    int buffer;
    int slot;
  };

  /// A step that runs after `sizes` has run up to instruction `after`.
  struct Check {
    size_t after;
    Step step;
  };

  /// Takes the kernels and library steps, if any, of `program`, and adds what they need to `sizes`.
  void adopt(std::optional<compile::Partition> whole, const ir::Program& program,
             const Guards& guards, device::Target& target, const schedule::History& history);

  /// Runs the checks, which leave what they read in the plan's own slots and in `registers`. If one
  /// of the steps refuses the call, `objector` is set to it.
  bool accepts(const Mode& current, Frame& frame, Registers& registers,
               const Step** objector = nullptr) const;
  /// Each is a tensor, its copy in another layout, and the version that the copy began with.
  using Copies = std::vector<std::tuple<at::Tensor, at::Tensor, int64_t>>;
  /// As `accepts`, for a recomputation of the call that left the registers `model`. Its tensors may
  /// have come back in other layouts, and PyTorch's settings may have changed.
  bool imitate(const Registers& model, Frame& frame, Registers& registers, Copies& copies) const;
  /// What it needs and the call does not have, in words.
  std::string objection(const Mode& current, Frame& frame, Registers& registers) const;
  /// All that it needs of a call, in words.
  std::vector<std::string> guards() const;
  /// False if its kernels are still being compiled. Then, and if it throws a Failure, the frame's
  /// own slots and their tensors are as they were.
  bool run(Frame& frame, Registers& registers, const Settings& settings);
  /// Moves the results of a run to the frame's own slots.
  void hand_over(Frame& frame) const;

  Mode mode{};
  size_t slots = 0;
  std::vector<Check> checks;
  ir::SizeProgram sizes;

  c10::Device device = c10::kCPU;
  std::vector<std::pair<int, Register>> addresses;  ///< of the buffers that the plan is given
  size_t buffers = 0;
  std::vector<step::Allocate> allocations;
  std::optional<step::Draw> draw;
  std::optional<CoefficientCheck> coefficients;
  std::optional<int> assumed;  ///< the buffer of its `HostWord`
  std::optional<Counted> counted;
  /// Its kernels write only to new tensors, so they may run before that check has ended.
  bool is_undoable = false;
  /// Makes the other results. None needs what a kernel computes, so it runs before the kernels:
  /// nothing must fail once they have written to an input.
  std::vector<Step> assembly;
  std::optional<runtime::Executable> kernels;
  /// Of a backward plan: what ATen runs instead if there are no kernels, or once they have failed.
  std::optional<ir::Program> spare;
  /// Of a backward plan: the slot of each saved buffer that only its kernels need.
  std::map<int, int> expendable;
  std::vector<Step> effects;  ///< on what came from outside
  AutogradNodes autograd_nodes;
  std::vector<int> dropped;                  ///< slots of the frame that are dead at the exit
  std::vector<std::pair<int, int>> results;  ///< a slot of the frame, and where its new value is
  int exit = 0;
  End end = End::Continue;
  std::optional<bool> grad_mode;  ///< that it leaves, if it has changed that
  bool is_backward = false;

  // For people:
  std::string reason;                         ///< for an `end` other than Continue
  std::vector<const Instruction*> operators;  ///< those on tensors that it stands for
  std::vector<std::string> slot_names;
  std::vector<ir::Condition> conditions;
  ir::Legend legend;
  /// Set when its kernels turn out not to compile or launch, so that this is tried only once.
  std::atomic<bool> failed = false;
  /// Why another has taken its place, if one has.
  std::atomic<const char*> retirement = nullptr;

 private:
  template <class Checker>
  bool passes_checks(const Checker& checker, Frame& frame, Registers& registers,
                     const Step** objector) const;
  /// Runs the kernels, or else the spare program.
  bool compute(Frame& frame, Registers& registers, std::span<void*> pointers,
               const runtime::Caller& caller);
};

/// Tells the debug stream and this thread's observer of a new plan. `objections` gives one for each
/// earlier plan, and is called only if somebody listens.
void announce(const Plan& plan, const std::function<std::vector<std::string>()>& objections,
              const Settings& settings);

}  // namespace jitfuse
