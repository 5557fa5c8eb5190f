#pragma once

#include <c10/core/Device.h>
#include <c10/core/DispatchKeySet.h>
#include <c10/util/SmallVector.h>

#include <atomic>

#include "runtime/executable.h"
#include "script/bytecode.h"
#include "script/library.h"

namespace jitfuse::script {

using Register = ir::SizeProgram::Register;
using Registers = std::vector<int64_t>;
using Numbers = c10::SmallVector<int64_t, 8>;

inline Numbers gather(const std::vector<Register>& wanted, std::span<const int64_t> registers) {
  Numbers numbers;
  for (const Register each : wanted) {
    numbers.push_back(registers[each]);
  }
  return numbers;
}

/// For one instruction or one backward. Plans are tried one by one, so past this many, searching
/// costs more than fusing gains.
constexpr size_t kMostPlans = 256;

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

  static Mode current(bool emulating);
  /// Whether a dispatch mode, a functorch transform or the tracer is active, which must.
  static bool sees_each_operator();
  bool operator==(const Mode&) const = default;
};

/// All of a tensor's metadata but its sizes, strides and address.
struct TensorKind {
  c10::DispatchKeySet keys;
  c10::ScalarType dtype;
  c10::Device device;
  int64_t rank;
  bool requires_grad;
  bool has_tangent;

  static TensorKind of(const at::Tensor& tensor);
  /// Whether it is ordinary strided memory, and no subclass, wrapper or dual number.
  bool is_plain() const;
  bool operator==(const TensorKind&) const = default;
};

/// What a plan does on the host. Steps read and write slots: the frame's, then the plan's own.
namespace step {

struct ExpectTensor {
  int slot;
  TensorKind kind;
};
/// Its address, then its sizes, then its strides.
struct ReadLayout {
  int slot;
  int first_symbol;
};
/// An int, or the two symbols of an `aten::Real`. With `from_tensor`, of a 0-dim CPU tensor,
/// which may also be the two parts of a complex number.
struct ReadNumber {
  int slot;
  int first_symbol;
  bool real;
  bool from_tensor;
};
/// None, a bool, a string or a device.
struct ExpectValue {
  int slot;
  IValue value;
};
struct ExpectSameTensor {
  int slot;
  int other;
};
/// Of a contiguous CPU tensor.
struct ExpectBytes {
  int slot;
  std::string bytes;
};
/// That the tensors which the plan writes to own their memory, and overlap no other that it uses.
struct ExpectApart {
  struct Range {
    int slot;
    Register begin;
    Register end;
    bool written;
  };
  std::vector<Range> ranges;
};
/// That none of the `others` is the list or the object in `slot`.
struct ExpectDistinct {
  int slot;
  std::vector<int> others;
};
/// Whether autograd would take a write as a new history for this tensor alone.
struct ExpectRewritable {
  int slot;
  bool rewritable;
};
struct ExpectCurrentDevice {
  c10::Device device;
};
struct ExpectSettings {
  LibrarySettings settings;
};

struct Unpack {
  int slot;
  int first_result;
  size_t count;
};
struct ReadAttribute {
  int slot;
  int result;
  size_t attribute;
};
/// Runs a pure operator through ATen.
struct Replay {
  const Instruction* instruction;
  std::vector<int> arguments;
  int first_result;
};
struct MakeConstant {
  int result;
  IValue value;
};
struct MakeInt {
  int result;
  Register value;
};
struct MakeList {
  int result;
  std::vector<int> items;
  c10::TypePtr type;  ///< of a list, a tuple or a dict
};
struct Allocate {
  int result;
  int buffer;  ///< -1 if no kernel writes it
  c10::ScalarType dtype;
  std::vector<Register> sizes;
  std::vector<Register> strides;
};
struct MakeView {
  int result;
  int base;
  std::vector<Register> sizes;
  std::vector<Register> strides;
  Register skip;
};
/// Advances the generator, and leaves a `RandomState` in two symbols and a slot.
struct Draw {
  int result;
  int buffer;
  int first_symbol;
  int64_t count;
  IValue zeros;  ///< for its tensor, where it has none
};
struct Append {
  int list;
  int item;
};
struct SetAttribute {
  int owner;
  size_t attribute;
  int value;
};
struct BumpVersion {
  int slot;
  int64_t times;
};

}  // namespace step

using Step = std::variant<step::ExpectTensor, step::ReadLayout, step::ReadNumber, step::ExpectValue,
                          step::ExpectSameTensor, step::ExpectBytes, step::ExpectApart,
                          step::ExpectDistinct, step::ExpectRewritable, step::ExpectCurrentDevice,
                          step::ExpectSettings, step::Unpack, step::ReadAttribute, step::Replay,
                          step::MakeConstant, step::MakeInt, step::MakeList, step::Allocate,
                          step::MakeView, step::Append, step::SetAttribute, step::BumpVersion>;

class Derivative;

/// The nodes that a plan adds to autograd's graph. They refer to edges by number: first those that
/// the plan inherits, then those of `sources`, then those of the nodes' outputs.
struct Lineage {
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
    Interpret,  ///< such calls cannot be fused at all
  };

  /// A step that runs after `sizes` has run up to instruction `after`.
  struct Check {
    size_t after;
    Step step;
  };

  /// Takes the kernels and library steps, if any, of `program`, and adds what they need to `sizes`.
  void adopt(std::optional<runtime::Partition> whole, const ir::Program& program,
             const ir::Guards& guards, runtime::Target& target, const schedule::History& history);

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
  /// If this throws a Failure, the frame's own slots and their tensors are as they were.
  void run(Frame& frame, Registers& registers);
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
  /// Makes the other results. None needs what a kernel computes, so it runs before the kernels:
  /// nothing must fail once they have written to an input.
  std::vector<Step> assembly;
  std::optional<runtime::Executable> kernels;
  /// Of a backward plan: what ATen runs instead if there are no kernels, or once they have failed.
  std::optional<ir::Program> spare;
  /// Of a backward plan: the slot of each saved buffer that only its kernels need.
  std::map<int, int> expendable;
  std::vector<Step> effects;  ///< on what came from outside
  Lineage lineage;
  std::vector<int> dropped;                  ///< slots of the frame that are dead at the exit
  std::vector<std::pair<int, int>> results;  ///< a slot of the frame, and where its new value is
  int exit = 0;
  End end = End::Continue;
  bool is_backward = false;

  // For people:
  std::string reason;  ///< for an `end` other than Continue
  std::vector<std::string> slot_names;
  std::vector<ir::Condition> conditions;
  ir::Legend legend;
  /// Set when its kernels turn out not to compile or launch, so that this is tried only once.
  std::atomic<bool> failed = false;

 private:
  template <class Checker>
  bool passes_checks(const Checker& checker, Frame& frame, Registers& registers,
                     const Step** objector) const;
  /// Whether a call waits for the compiler even where it could be interpreted meanwhile.
  bool waits() const;
  /// Runs the kernels, or else the spare program.
  void compute(Frame& frame, Registers& registers, std::span<void*> pointers);
};

/// Tells the debug stream and this thread's witness of a new plan. `objections` gives one for each
/// earlier plan, and is called only if somebody listens.
void announce(const Plan& plan, const std::function<std::vector<std::string>()>& objections);

/// `runtime::partition`, under PyTorch's current settings.
runtime::Partition partition_for(c10::Device device, const runtime::Target& target,
                                 const ir::Program& program, const schedule::History& history,
                                 ir::Guards& guards);

/// Whether it shares its memory with another tensor until one of them is written to.
bool is_shared_lazily(const at::Tensor& tensor);

/// See `step::ExpectRewritable`: it is neither a view nor a leaf that requires a gradient.
bool is_rewritable(const at::Tensor& tensor);

/// The one that PyTorch's own operators use, which the user may have replaced.
c10::Allocator* allocator_of(c10::Device device);

/// The stream that PyTorch's work on `device` goes to, or null for the CPU.
void* current_stream(c10::Device device);

/// Whether that stream is being recorded into a CUDA graph.
bool is_capturing(c10::Device device);

}  // namespace jitfuse::script
