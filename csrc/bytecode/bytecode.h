#pragma once

// A program of ATen calls, as a flat list of instructions over a frame of slots. A plan can begin
// or end at any instruction, even inside a branch or a loop.

#include "bytecode/operator.h"
#include "support/source_line.h"

namespace jitfuse {

using Frame = std::vector<IValue>;

/// Where an instruction is in the user's program.
struct Site {
  Locator line;
  /// Raises the error that is being handled again, in the front end's way. Without it, an error of
  /// PyTorch's gets the line.
  std::function<void()> raise;
};

struct Instruction : Operator, Site {
  std::vector<int> inputs;  ///< a slot, or -1 - k for constant k
  std::vector<int> outputs;
  c10::TypePtr type;  ///< of the first output
  size_t attribute = 0;
  int target = 0;
  std::vector<int> dying;  ///< slots that nothing from this instruction on needs

  bool is_control() const { return role <= Role::RepeatLoop; }
};

/// A `BytecodeBuilder` makes one.
class Bytecode {
 public:
  const Instruction& operator[](int pc) const { return instructions_[pc]; }
  int size() const { return static_cast<int>(instructions_.size()); }
  size_t slots() const { return slots_; }
  /// They are in the first slots of a frame.
  int inputs() const { return inputs_; }
  /// Whether any instruction writes to a tensor.
  bool writes() const;
  /// For each instruction, whether one that computes may follow before an opaque one does.
  std::vector<bool> leads_to_kernels() const;

  /// The last slots of a frame, in which a plan tells the next one what it has counted.
  struct Reading {
    int subject;  ///< a tensor
    int question;
    int count;
  };
  Reading reading() const {
    const int first = static_cast<int>(slots_) - kReadingSlots;
    return {first, first + 1, first + 2};
  }

  /// Moves the inputs from the end of `stack` into an empty frame.
  void load(Stack& stack, Frame& frame) const;
  /// Appends the results, after the last instruction.
  void unload(const Frame& frame, Stack& stack) const;
  const IValue& read(int input, const Frame& frame) const {
    return input >= 0 ? frame[input] : constants_[-1 - input];
  }

  Stack arguments(int pc, const Frame& frame) const;

  /// The slots whose values instruction `pc`, or a later one, may read.
  std::vector<int> live_at(int pc) const;

  struct Variable {
    std::string name;       ///< in the script
    bool is_state = false;  ///< a model's attribute, parameter or buffer
  };
  /// What is in each slot at instruction `pc`.
  std::vector<Variable> variables_at(int pc) const;

  /// Runs instruction `pc` on real values, and says which is next.
  int step(int pc, Frame& frame) const;
  /// The same for an operator whose results are at hand.
  int finish(int pc, Stack results, Frame& frame) const;
  /// Ends the protections around instruction `pc`, which has raised.
  void unwind(int pc, const Frame& frame) const;

 private:
  friend class BytecodeBuilder;

  static constexpr int kReadingSlots = 3;

  /// Of the instructions from `begin` up to `end`.
  struct Protection {
    int begin;
    int end;
    int input;
    Operation clean_up;
  };

  /// A value is in `slot` from instruction `first` to instruction `last`.
  struct Lifetime {
    int slot;
    int first;
    int last;
    Variable variable;
  };

  int arrive(int pc, Frame& frame) const;

  std::vector<Instruction> instructions_;
  std::vector<IValue> constants_;
  std::vector<Lifetime> lifetimes_;
  std::vector<Protection> protections_;  ///< inner ones first
  std::vector<int> results_;
  size_t slots_ = 0;
  int inputs_ = 0;
};

/// A list, a tuple, an object of its attributes, or a dict of keys and values in turn.
IValue make_container(const c10::TypePtr& type, Stack items);
/// The reverse of that.
Stack contents_of(const IValue& container);
/// Gives a list or a dict other contents.
void refill(const IValue& container, Stack items);
/// Of a list or a tuple.
c10::ArrayRef<IValue> items_of(const IValue& sequence);

}  // namespace jitfuse
