#pragma once

#include <unordered_map>

#include "plan/plan.h"

namespace jitfuse {

/// What earlier traces from the same instruction have seen.
struct Experience {
  struct Number {
    int64_t first = 0;
    bool varied = false;
  };
  std::unordered_map<uint64_t, Number> numbers;  ///< by where they were read from
  std::map<int, std::set<int64_t>> trip_counts;  ///< by the loop's test
  int reading_plans = 0;                         ///< whose guards read from the device
  int coefficient_changes = 0;                   ///< after a few, they are data like any other
  /// Views read through the whole of their tensor, however many pieces it was written in, and
  /// contractions and gathers take no operand apart.
  bool joins_pieces = false;
  /// A scatter into an argument begins a plan, which writes no more to that. Otherwise it may work
  /// on a copy, and store the elements that it does not update too.
  bool isolates_scatters = false;
  /// Operators without a lowering are cuts: a plan has guessed wrong about one.
  bool cuts_foreign = false;
  /// No count is assumed to be 0: one has not been.
  bool reads_counts = false;
  /// Nested tensors are ATen's: one has met an operator that does not take it padded.
  bool cuts_nested = false;
  /// Empty views with a history are ATen's: one has left a plan.
  bool cuts_empty_views = false;
};

/// A plan while it is being traced: its slots, symbols and steps, and the program of its kernels.
class PlanBuilder {
 public:
  /// As it is in this call.
  struct Slot {
    IValue value;
    uint64_t source = 0;  ///< the same in every trace that reads it from the same place
    std::string name;
    bool is_state = false;  ///< a model holds it, so it is likely to be the same in the next call
  };
  /// A step whose sizes have no registers yet, because symbols are still being added.
  using Pending = std::function<Step(ir::SizeProgram&)>;

  /// `variables` has one for each slot of the frame.
  PlanBuilder(const Frame& frame, std::vector<Bytecode::Variable> variables, const Mode& mode,
              Experience& experience);

  const Slot& operator[](int slot) const { return slots_[slot]; }
  // The numbers that the next ones will get.
  int slots() const { return static_cast<int>(slots_.size()); }
  int symbols() const { return static_cast<int>(guards.symbols().size()); }
  int buffers() const { return static_cast<int>(program.buffers.size()); }

  int add_slot(IValue value, uint64_t source, std::string name = {}, bool is_state = false);
  int add_constant(const IValue& value);
  /// A `source` of 0 marks a number whose changes say nothing about sizes.
  Size symbol(int64_t value, uint64_t source, std::string name = {});

  /// Whether it is a number that has been another in an earlier trace, and is not fixed in this
  /// one.
  bool has_varied(const Traced& value) const;

  /// Steps are among the checks until `end_checks`, and then make the results.
  void add(Step step);
  void add_sized(Pending step);
  void end_checks() { has_ended_checks_ = true; }

  /// Gives `plan` the slots, guards and steps.
  void build(Plan& plan) const;

  const Mode mode;
  Experience& experience;
  ir::Program program;
  Guards guards;
  schedule::History history;
  std::set<Id> savers;           ///< the marks of operators for which eager saves tensors
  std::set<Id> bypassed;         ///< marks that a reader has gone past
  bool has_read_device = false;  ///< in a guard
  /// Results whose sizes are guessed, and counts that are. With any, the plan must be able to stop
  /// without a mark.
  std::vector<Value> guesses;
  std::optional<Value> assumed;  ///< the total of those counts, which is to be 0
  void assume_zero(Value count) {
    guesses.push_back(count);
    assumed = assumed ? *assumed + count : count;
  }
  std::optional<Value> counted;  ///< what the host reads at its end

 private:
  std::deque<Slot> slots_;
  std::vector<std::pair<size_t, Pending>> checks_;  ///< each after so many conditions
  std::vector<Pending> epilogue_;
  bool has_ended_checks_ = false;
};

}  // namespace jitfuse
