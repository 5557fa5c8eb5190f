#pragma once

// A region's graph as a flat list of instructions over a frame of slots. A plan can begin or end
// at any instruction, even inside a branch or a loop, and an instruction's number says where.

#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>

#include <optional>

#include "script/roles.h"

namespace torch::jit {
struct Graph;
}  // namespace torch::jit

namespace jitfuse::script {

using Frame = std::vector<IValue>;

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
  Locator line;
  Meaning meaning;
  c10::TypePtr type;  ///< of the first output
  size_t attribute = 0;
  std::function<std::shared_ptr<torch::jit::Graph>()> graph;  ///< makes one of it alone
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
  /// Whether any instruction writes to a tensor.
  bool writes() const;
  /// Where the results are after the last instruction.
  const std::vector<int>& results() const { return results_; }
  const IValue& read(int input, const Frame& frame) const {
    return input >= 0 ? frame[input] : constants_[-1 - input];
  }

  Stack arguments(int pc, const Frame& frame) const;

  /// The slots whose values instruction `pc`, or a later one, may read.
  std::vector<int> live_at(int pc) const;

  /// What the script calls the value in each slot at instruction `pc`.
  std::vector<std::string> names_at(int pc) const;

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
    std::string name;
  };

  int arrive(int pc, Frame& frame) const;

  std::vector<Instruction> instructions_;
  std::vector<IValue> constants_;
  std::vector<Lifetime> lifetimes_;
  std::vector<int> results_;
  size_t slots_ = 0;
};

}  // namespace jitfuse::script
