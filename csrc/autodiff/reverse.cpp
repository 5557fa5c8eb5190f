#include "autodiff/reverse.h"

#include <algorithm>
#include <unordered_set>

#include "autodiff/rules.h"
#include "autodiff/unindex.h"
#include "support/error.h"

namespace jitfuse::autodiff {
namespace {

/// Such a node hands its gradient to its first input as it is.
bool passes_through(const ir::Node& node) {
  return (node.op == Op::Mark && !node.rule && !node.has(ir::MarkKind::Freed)) ||
         node.op == Op::Exact || node.op == Op::Narrow;
}

/// Eager's formulas read the result as it was rounded, and that is also the smaller thing to save.
/// An extreme is compared with its elements, so it is taken as it is.
Value result_of(Tape& tape, Id id) {
  const ir::Node& node = tape.marked()[id];
  const Op op = node.op == Op::Mark ? tape.marked()[node.operands[0]].op : node.op;
  const auto rounded = reduces(op) || op == Op::Scatter ? std::nullopt : tape.narrowed(id);
  return rounded ? widen(Value{&tape.marked(), *rounded}) : Value{&tape.marked(), id};
}

ir::Pullback pullback_of(Id id, Value gradient, Value result, Guards& guards) {
  ir::Pullback pullback{gradient, result, {}, guards};
  for (const Id argument : arguments_of(*result.graph, (*result.graph)[id])) {
    pullback.inputs.push_back({result.graph, argument});
  }
  return pullback;
}

void take_origin(ir::Graph& graph, const ir::Node& node) {
  ir::Origin origin = origin_of(node);
  origin.name += "_backward";
  graph.set_origin(std::move(origin));
}

/// A gradient for node `id` that equals no other value.
Value some_gradient(ir::Graph& graph, Id id) {
  const Value zero = constant(graph, int64_t{0}, compute_type(graph[id].dtype));
  return variable(broadcast(zero, Shape(graph[id].shape)));
}

/// What `root`, a gradient that a rule has made, reads of the values that the rule was given.
std::vector<Id> values_behind(const ir::Graph& graph, Id root, const ir::Pullback& pullback) {
  std::unordered_set<Id> given{pullback.gradient.id, pullback.result.id};
  for (const Value input : pullback.inputs) {
    given.insert({input.id, source_of(graph, input.id)});  // a view of a view skips the first
  }
  const auto within_rule = [&](Id each) {
    return given.contains(each) ? std::span<const Id>() : graph[each].operands;
  };
  // A mask is needed rather than what it is made from, so that it may be saved in its place.
  std::unordered_set<Id> late{pullback.gradient.id};
  for (const Id each : reach({root}, within_rule)) {
    if (std::ranges::any_of(within_rule(each),
                            [&](Id operand) { return late.contains(operand); })) {
      late.insert(each);
    } else if (!graph.is_active(each)) {
      given.insert(each);
    }
  }
  std::vector<Id> needed = reach({root}, within_rule);
  std::erase_if(needed, [&](Id each) { return !given.contains(each) || late.contains(each); });
  return needed;
}

class Sweep {
 public:
  Sweep(Tape& tape, bool differentiable, Guards& guards)
      : tape_(tape), graph_(tape.marked()), differentiable_(differentiable), guards_(guards) {}

  std::vector<Value> run(const Function& function, const std::vector<Value>& gradients,
                         const BitSet& wanted) {
    for (size_t at = 0; at < function.inputs.size(); ++at) {
      if (wanted.contains(at)) {
        leading_.insert(function.inputs[at]);
      }
    }
    for (const Id id : function.body) {
      if (std::ranges::any_of(inputs_of(graph_[id]),
                              [&](Id in) { return leading_.contains(in); })) {
        leading_.insert(id);
      }
    }
    for (size_t at = 0; at < gradients.size(); ++at) {
      if (gradients[at].graph != nullptr) {
        give(function.outputs[at].value, widen(gradients[at]));
        note_reader(function.outputs[at], function.body);
      }
    }
    for (auto id = function.body.rbegin(); id != function.body.rend(); ++id) {
      if (auto found = shares_.extract(*id)) {
        step(*id, std::move(found.mapped()));
      }
    }
    std::vector<Value> results;
    for (const Id input : function.inputs) {
      const auto found = shares_.find(input);
      results.push_back(found != shares_.end() ? final_gradient(input, found->second) : Value());
    }
    return results;
  }

 private:
  /// Where eager's formula reads a result, a second derivative goes through it and its hooks.
  void note_reader(const Output& output, const std::vector<Id>& body) {
    if (!differentiable_ || !output.visible || !output.reader) {
      return;
    }
    const Size elements = product(graph_[output.value].shape);
    for (Id id = *output.reader;
         std::ranges::binary_search(body, id) && product(graph_[id].shape) == elements;
         id = inputs_of(graph_[id])[0]) {
      results_[id] = output.value;
      if (!passes_through(graph_[id]) && graph_[id].op != Op::Reindex) {
        break;
      }
    }
  }

  /// `value`, which is node `id` or that rounded, with the history of the result that it becomes.
  Value as_result(Id id, Value value) {
    const auto found = results_.find(id);
    if (found == results_.end() ||
        compute_type(graph_[found->second].dtype) != compute_type(value.dtype())) {
      return value;
    }
    return with_gradient_of(value, reshaped({&graph_, found->second}, value.shape()));
  }

  Value final_gradient(Id id, const std::vector<Share>& shares) {
    const Value input{&graph_, id};
    return shares.empty() ? broadcast(input.like(int64_t{0}), input.shape())
                          : narrow(total(shares, input.shape(), guards_), input.dtype());
  }

  /// No shares at all are a gradient of zero, which needs no arithmetic.
  void give_zero(Id id) {
    if (leading_.contains(id)) {
      shares_[id];
    }
  }

  void give(Id id, Value gradient) {
    if (!leading_.contains(id)) {
      return;
    }
    const Shape shape = graph_[id].shape;
    if (shape.empty() && !gradient.shape().empty()) {
      gradient = unindex(gradient, {}, {}, guards_).value;
    }
    ensure(gradient.dtype() == compute_type(graph_[id].dtype), "a gradient has another dtype");
    shares_[id].push_back({broadcast(gradient, shape)});
  }

  void step(Id id, std::vector<Share> shares) {
    const ir::Node node = graph_[id];
    const std::span<const Id> inputs = inputs_of(node);
    if (node.has(ir::MarkKind::Freed)) {
      throw GraphFreed();
    }
    const bool remembers = node.has(ir::MarkKind::Remembering);
    if (remembers && differentiable_ && !shares.empty()) {
      std::vector<Value> saved;
      for (const Id input : inputs.subspan(1)) {
        saved.push_back(as_result(input, {&graph_, input}));
      }
      const Value gradient = total(std::move(shares), node.shape, guards_);
      give(inputs[0], distinct(gradient, saved));
      return;
    }
    if (shares.empty() || passes_through(node)) {
      std::ranges::for_each(remembers ? inputs.first(1) : inputs,
                            [&](Id input) { give_zero(input); });
      if (const auto first = shares_.find(inputs[0]); first != shares_.end()) {
        std::ranges::move(shares, std::back_inserter(first->second));
      }
      return;
    }
    take_origin(graph_, node);
    Value gradient = total(std::move(shares), node.shape, guards_);
    if (node.op == Op::Reindex) {
      const Shape source = graph_[inputs[0]].shape;
      shares_[inputs[0]].push_back(unindex(gradient, source, node.indices, guards_));
      return;
    }
    if (differentiable_ && node.op == Op::Abs) {  // its sign has a history in eager
      gradient = distinct(gradient, {{&graph_, inputs[0]}});
    }
    const ir::Gradients found =
        pull_back(node, pullback_of(id, gradient, as_result(id, result_of(tape_, id)), guards_));
    for (size_t at = 0; at < found.size(); ++at) {
      if (found[at].graph != nullptr) {
        give(inputs[at], found[at]);
      }
    }
  }

  Tape& tape_;
  ir::Graph& graph_;
  bool differentiable_;
  Guards& guards_;
  std::unordered_set<Id> leading_;  ///< to an input that is wanted
  std::unordered_map<Id, std::vector<Share>> shares_;
  std::unordered_map<Id, Id> results_;  ///< the output that a node becomes
};

}  // namespace

std::vector<Value> pull_back(Tape& tape, const Function& function,
                             const std::vector<Value>& gradients, const BitSet& wanted,
                             bool differentiable, Guards& guards) {
  return Sweep(tape, differentiable, guards).run(function, gradients, wanted);
}

std::vector<Need> values_needed(Tape& tape, Id id, Guards& guards) {
  ir::Graph& graph = tape.marked();
  const ir::Node node = graph[id];
  if (passes_through(node) || node.op == Op::Reindex || node.op == Op::Concat ||
      node.has(ir::MarkKind::Freed)) {
    return {};
  }
  take_origin(graph, node);
  const ir::Pullback pullback =
      pullback_of(id, some_gradient(graph, id), result_of(tape, id), guards);
  const ir::Gradients found = pull_back(node, pullback);
  std::vector<Need> needed;
  for (size_t at = 0; at < found.size(); ++at) {
    const Id input = inputs_of(node)[at];
    if (found[at].graph != nullptr && graph.is_active(input)) {
      for (const Id value : values_behind(graph, found[at].id, pullback)) {
        needed.push_back({input, value});
      }
    }
  }
  return needed;
}

bool can_differentiate(const ir::Graph& graph, Id first) {
  const Id end = graph.size();
  // What a rule replaces needs no gradient of its own.
  std::vector<Id> roots;
  std::vector<bool> used(end - first);
  for (Id id = end - 1; id >= first; --id) {
    if (!used[id - first]) {
      roots.push_back(id);
    }
    for (const Id operand : graph[id].operands) {
      if (operand >= first) {
        used[operand - first] = true;
      }
    }
  }
  const auto is_new = [&](Id id) { return id >= first && graph.is_active(id); };
  const auto reached = reach(roots, [&](Id each) {
    return is_new(each) ? inputs_of(graph[each]) : std::span<const Id>();
  });
  return std::ranges::all_of(reached,
                             [&](Id id) { return !is_new(id) || has_rule(graph, graph[id]); });
}

}  // namespace jitfuse::autodiff
