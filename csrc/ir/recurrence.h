// A loop over time as one step of the math IR.
#pragma once

#include "ir/library.h"
#include "ir/program.h"

namespace jitfuse::ir {

inline const Recurrence* recurrence_of(const Node& node) {
  return node.op == Op::Library ? std::get_if<Recurrence>(&node.library->routine.kind) : nullptr;
}

/// Takes values of the outer graph, and gives what stands for them in one step.
///
///   h = loop.state(h0);
///   next = tanh(loop.item(xs) + matmul(h, loop.fixed(w)));
///   loop.carry(h, next);
///   loop.give(next, /*of_every_step=*/true);
class RecurrenceBuilder {
 public:
  RecurrenceBuilder(Size steps, bool reversed)
      : recurrence_{.steps = std::move(steps), .reversed = reversed} {}

  Graph& graph() { return step_.graph; }

  Value state(Value first) { return take(first, first.shape(), Recurrence::Role::State); }
  Value item(Value sequence);
  Value fixed(Value value) { return take(value, value.shape(), Recurrence::Role::Fixed); }

  void carry(Value state, Value next) { next_[graph()[state.id].buffer()] = next.id; }
  /// Asks for the stack of its values, or for its last.
  void give(Value value, bool of_every_step) { given_.emplace_back(value, of_every_step); }

  /// The results, in the order in which they were asked for.
  std::vector<Value> finish(const Guards& guards);

 private:
  Value take(Value operand, const Shape& shape, Recurrence::Role role);

  Recurrence recurrence_;
  Program step_;
  std::vector<Value> operands_;
  std::map<int, Id> next_;  ///< by the state's operand
  std::vector<std::pair<Value, bool>> given_;
};

/// The step of a recurrence on the memory of a kernel. Its first stores are the states' first
/// values, then their next ones, and then the results. The states' own buffers are no memory.
struct PlacedStep {
  Program program;
  int states = 0;
  std::vector<int> buffers;   ///< for each, its number in the kernel, or -1
  std::vector<Size> strides;  ///< for each, the elements from one time to the next
};

/// `kernel` stores results of a recurrence, whose operands are strided loads.
PlacedStep place_step(const Program& kernel);

}  // namespace jitfuse::ir
