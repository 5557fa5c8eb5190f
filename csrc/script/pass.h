#pragma once

#include "script/derivative.h"

namespace jitfuse::script {

/// One run over a tape, forward or backward, on its way to being a plan.
class Pass {
 public:
  /// A tensor that the pass gives out and that has a history.
  struct Output {
    autodiff::Output mark;
    Lineage::Output tensor;
  };

  /// `parent` is the function that this is the backward of, if any. `slots` is how many the plan
  /// has so far.
  Pass(std::shared_ptr<Ancestry> ancestry, const autodiff::Function* parent, size_t slots)
      : ancestry_(std::move(ancestry)), parent_(parent), slots_(static_cast<int>(slots)) {}

  /// Says where the tensor that holds a buffer is.
  void locate(int buffer, Lineage::Saved tensor) { tensors_[buffer] = tensor; }
  void add_source(ir::Id variable, int slot) { sources_.emplace_back(variable, slot); }
  void add_output(const Output& output) { outputs_.push_back(output); }
  /// Has the plan allocate a dense tensor for a plain value, and gives the store that fills it.
  ir::Store allocate(ir::Id value, std::vector<int> order, autodiff::Keeping keeping);
  int slot_of(int buffer) const { return tensors_.at(buffer).slot; }
  int add_slot() { return slots_++; }

  /// The program for `stores` of plain values, and for what the outputs' gradients need saved.
  ir::Program program(std::vector<ir::Store> stores, const ir::Guards& guards);
  /// The buffers that the outputs' gradients need, once there is a program.
  std::set<int> saved() const;

  /// Adds the allocations and the lineage, once the program has been compiled under `guards`.
  void complete(Plan& plan, const ir::Guards& guards, const schedule::History& history);

 private:
  void add_allocation(const ir::Store& store);
  Lineage lineage(const std::shared_ptr<const Derivative::Setting>& setting);

  std::shared_ptr<Ancestry> ancestry_;
  const autodiff::Function* parent_;
  int slots_;
  std::map<int, Lineage::Saved> tensors_;
  std::vector<std::pair<ir::Id, int>> sources_;
  std::vector<Output> outputs_;
  std::vector<ir::Store> allocated_;
  std::vector<autodiff::Function> functions_;
};

}  // namespace jitfuse::script
