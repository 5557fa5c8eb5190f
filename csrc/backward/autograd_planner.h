#pragma once

#include "backward/derivative.h"

namespace jitfuse {

/// Gives a plan, forward or backward, its nodes in autograd's graph, and what those save.
class AutogradPlanner {
 public:
  /// A tensor that the pass gives out and that has a history.
  struct Output {
    autodiff::Output mark;
    AutogradNodes::Output tensor;
  };

  /// `parent` is the function that this is the backward of, if any. The plan has `slots` so far.
  AutogradPlanner(std::shared_ptr<ForwardTrace> forward, const autodiff::Function* parent,
                  size_t slots)
      : forward_(std::move(forward)), parent_(parent), slots_(static_cast<int>(slots)) {}

  /// Says where the tensor that holds a buffer is.
  void locate(int buffer, AutogradNodes::Saved tensor) { tensors_[buffer] = tensor; }
  void add_source(Id variable, int slot) { sources_.emplace_back(variable, slot); }
  void add_output(const Output& output) { outputs_.push_back(output); }
  /// Has the plan allocate a dense tensor for a plain value, and gives the store that fills it.
  ir::Store allocate(Id value, std::vector<int> order, autodiff::Keeping keeping);
  int slot_of(int buffer) const { return tensors_.at(buffer).slot; }
  int add_slot() { return slots_++; }

  /// The program for `stores` of plain values, and for what the outputs' gradients need saved.
  ir::Program program(std::vector<ir::Store> stores, const Guards& guards);
  /// The buffers that the outputs' gradients need, once there is a program.
  std::set<int> saved() const;

  /// Adds the allocations and the plan's nodes, once the program has been compiled under `guards`.
  void complete(Plan& plan, const Guards& guards, const schedule::History& history);

 private:
  void add_allocation(const ir::Store& store);
  AutogradNodes autograd_nodes(const std::shared_ptr<const Derivative::Context>& context);

  std::shared_ptr<ForwardTrace> forward_;
  const autodiff::Function* parent_;
  int slots_;
  std::map<int, AutogradNodes::Saved> tensors_;
  std::vector<std::pair<Id, int>> sources_;
  std::vector<Output> outputs_;
  std::vector<ir::Store> allocated_;
  std::vector<autodiff::Function> functions_;
};

}  // namespace jitfuse
