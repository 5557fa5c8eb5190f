#pragma once

// A region's graph as a flat list of instructions over a frame of slots. A plan can begin or end
// at any instruction, even inside a branch or a loop, and an instruction's number says where.

#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>

#include <optional>

namespace torch::jit {
struct Graph;
struct Node;
}  // namespace torch::jit

namespace jitfuse::aten {
struct Entry;
}

namespace jitfuse::script {

using c10::IValue;
using torch::jit::Stack;
using Frame = std::vector<IValue>;

/// How the tracer treats an instruction.
enum class Role : uint8_t {
  Jump,        ///< outputs = inputs, and on to `target`
  Branch,      ///< on to `target` unless the input is true
  EnterLoop,   ///< inputs: trip count, condition, carried; outputs: counter, condition, carried
  TestLoop,    ///< inputs: counter, trip count, condition, carried; when done, outputs = carried
               ///< and on to `target`
  RepeatLoop,  ///< inputs and outputs: counter, condition, carried; back to the test at `target`
  Lowered,     ///< an operator of the aten/ table
  Scalar,      ///< a pure function of numbers and strings
  Construct,   ///< of a list or tuple
  Unpack,
  Attribute,
  Forward,    ///< changes only the static type
  Container,  ///< works on lists or tuples without looking at their items
  Inspect,    ///< asks a question about any value, or reads a dict
};

/// The role of an operator that a region can hold. `If`, `Loop` and constants have none.
std::optional<Role> role_of(const torch::jit::Node* node);
const aten::Entry* entry_of(const torch::jit::Node* node);

/// Runs a graph in TorchScript's interpreter, which adds the script's source line to any error.
class Interpreted {
 public:
  /// `make_graph` is called at the first run.
  explicit Interpreted(std::function<std::shared_ptr<torch::jit::Graph>()> make_graph);
  void operator()(Stack& stack) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

struct Instruction {
  Role role = Role::Jump;
  std::vector<int> inputs;  ///< a slot, or -1 - k for constant k
  std::vector<int> outputs;
  int target = 0;
  std::vector<int> dying;  ///< slots that nothing from this instruction on needs

  // Only for operators:
  std::string name;                             ///< such as "aten::add.Tensor"
  const c10::FunctionSchema* schema = nullptr;  ///< if it has one
  const aten::Entry* entry = nullptr;
  c10::TypePtr type;  ///< of the first output
  size_t attribute = 0;
  std::function<void(Stack&)> run;
  std::function<void(Stack&)> interpret;  ///< as `run`, but slower, and with a traceback

  bool is_control() const { return role <= Role::RepeatLoop; }
};

class Bytecode {
 public:
  /// The graph must outlive this. Its inputs are in the first slots of a frame.
  explicit Bytecode(torch::jit::Graph& graph);

  const Instruction& operator[](int pc) const { return instructions_[pc]; }
  int size() const { return static_cast<int>(instructions_.size()); }
  size_t slots() const { return slots_; }
  /// Where the results are after the last instruction.
  const std::vector<int>& results() const { return results_; }
  const IValue& read(int input, const Frame& frame) const {
    return input >= 0 ? frame[input] : constants_[-1 - input];
  }

  /// The slots whose values instruction `pc`, or a later one, may read.
  std::vector<int> live_at(int pc) const;

  /// Runs instruction `pc` on real values, and says which is next.
  int step(int pc, Frame& frame) const;
  /// The same for an operator whose results are at hand.
  int finish(int pc, Stack results, Frame& frame) const;

 private:
  class Builder;

  /// A value is in `slot` from instruction `first` to instruction `last`.
  struct Lifetime {
    int slot;
    int first;
    int last;
  };

  int arrive(int pc, Frame& frame) const;

  std::vector<Instruction> instructions_;
  std::vector<IValue> constants_;
  std::vector<Lifetime> lifetimes_;
  std::vector<int> results_;
  size_t slots_ = 0;
};

}  // namespace jitfuse::script
