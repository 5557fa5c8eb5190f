#include "backward/autograd_planner.h"

#include "autodiff/saving.h"
#include "eager/dtypes.h"

namespace jitfuse {

ir::Store AutogradPlanner::allocate(Id value, std::vector<int> order, autodiff::Keeping keeping) {
  autodiff::Tape& tape = forward_->tape;
  const ir::Node& node = tape.plain()[value];
  ir::Store store{value, tape.add_buffer({node.dtype, product(node.shape), 0}, keeping),
                  std::move(order)};
  add_allocation(store);
  return store;
}

void AutogradPlanner::add_allocation(const ir::Store& store) {
  locate(store.buffer, {add_slot()});
  allocated_.push_back(store);
}

ir::Program AutogradPlanner::program(std::vector<ir::Store> stores, const Guards& guards) {
  const autodiff::Function none;
  const autodiff::Function& parent = parent_ != nullptr ? *parent_ : none;
  autodiff::Tape& tape = forward_->tape;
  std::vector<autodiff::Output> marks;
  marks.reserve(outputs_.size());
  for (const Output& output : outputs_) {
    marks.push_back(output.mark);
  }
  std::vector<Id> ends = parent.inputs;
  for (const autodiff::Output& output : parent.outputs) {
    if (output.visible) {
      ends.push_back(output.value);
    }
  }
  functions_ = group_outputs(tape.marked(), marks, ends);
  const size_t results = stores.size();
  choose_saved(tape, functions_, stores, parent.homes, guards);
  for (const ir::Store& store : std::span(stores).subspan(results)) {
    add_allocation(store);
  }
  return tape.program(std::move(stores), parent.homes);
}

std::set<int> AutogradPlanner::saved() const {
  std::set<int> buffers;
  for (const autodiff::Function& function : functions_) {
    buffers.insert(function.saved.begin(), function.saved.end());
  }
  return buffers;
}

void AutogradPlanner::complete(Plan& plan, const Guards& guards, const schedule::History& history) {
  for (const ir::Store& store : allocated_) {
    const ir::Node& node = forward_->tape.plain()[store.value];
    plan.allocations.push_back({slot_of(store.buffer), store.buffer, scalar_type_of(node.dtype),
                                plan.sizes.compute(node.shape),
                                plan.sizes.compute(dense_strides(node.shape, store.order))});
  }
  plan.slots = slots_;
  if (!functions_.empty()) {
    plan.autograd_nodes = autograd_nodes(std::make_shared<const Derivative::Context>(
        Derivative::Context{forward_, guards.resumed(guards.symbols()), history}));
  }
}

AutogradNodes AutogradPlanner::autograd_nodes(
    const std::shared_ptr<const Derivative::Context>& context) {
  AutogradNodes result{.symbols = context->guards.symbols().size()};
  std::map<Id, int> edges;
  const auto add_edge = [&](Id mark) { edges.emplace(mark, std::ssize(edges)); };
  if (parent_ != nullptr) {
    std::ranges::for_each(parent_->inputs, add_edge);
    std::ranges::for_each(parent_->outputs, add_edge, &autodiff::Output::value);
  }
  std::set<Id> used;  // asking for the edge of a view can raise
  for (const autodiff::Function& function : functions_) {
    used.insert(function.inputs.begin(), function.inputs.end());
  }
  for (const auto& [variable, slot] : sources_) {
    if (used.contains(variable)) {
      add_edge(variable);
      result.sources.push_back(slot);
    }
  }
  std::map<Id, const Output*> outputs;
  for (const Output& output : outputs_) {
    outputs[output.mark.value] = &output;
  }
  for (autodiff::Function& function : functions_) {
    AutogradNodes::Node& node = result.nodes.emplace_back();
    for (const Id input : function.inputs) {
      node.inputs.push_back(edges.at(input));
    }
    for (const autodiff::Output& mark : function.outputs) {
      add_edge(mark.value);
      node.outputs.push_back(outputs.at(mark.value)->tensor);
    }
    for (const int buffer : function.saved) {
      node.saved.push_back(tensors_.at(buffer));
    }
    node.derivative = std::make_shared<Derivative>(std::move(function), context);
  }
  return result;
}

}  // namespace jitfuse
