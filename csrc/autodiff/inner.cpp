#include "autodiff/inner.h"

#include <algorithm>
#include <unordered_map>

#include "autodiff/reverse.h"

namespace jitfuse::autodiff {
namespace {

std::vector<Id> history_of(const ir::Graph& graph, const std::vector<Id>& outputs) {
  std::vector<Id> history = reach(outputs, [&](Id id) {
    return graph.is_active(id) ? inputs_of(graph[id]) : std::span<const Id>();
  });
  std::erase_if(history, [&](Id id) { return !graph.is_active(id); });
  return history;
}

/// Copies the `wanted` nodes of `from`, and what they need that is not among the `known` ones.
std::vector<Value> copy_back(const ir::Graph& from, std::vector<Value> wanted,
                             const std::unordered_map<Id, Id>& known, ir::Graph& to) {
  std::vector<Id> roots;
  for (const Value each : wanted) {
    if (each.graph != nullptr) {
      roots.push_back(each.id);
    }
  }
  std::unordered_map<Id, Id> copies;
  for (const Id id : reach(roots, [&](Id each) {
         return known.contains(each) ? std::span<const Id>() : from[each].operands;
       })) {
    ir::Node node = from[id];
    if (const auto original = known.find(id); original != known.end()) {
      copies[id] = broadcast(Value{&to, original->second}, node.shape).id;  // its sizes, resolved
      continue;
    }
    for (Id& operand : node.operands) {
      operand = copies.at(operand);
    }
    copies[id] = to.add(std::move(node));
  }
  for (Value& each : wanted) {
    each = each.graph != nullptr ? Value{&to, copies.at(each.id)} : each;
  }
  return wanted;
}

}  // namespace

InnerPass::InnerPass(ir::Graph& graph, std::vector<Id> outputs, std::vector<Id> inputs)
    : graph_(graph),
      outputs_(std::move(outputs)),
      inputs_(std::move(inputs)),
      history_(history_of(graph, outputs_)) {
  const std::set<Id> ends(inputs_.begin(), inputs_.end());
  for (const Id id : history_) {
    if (graph[id].has(ir::MarkKind::Variable)) {
      variables_.push_back(id);
    }
    if (std::ranges::any_of(inputs_of(graph[id]),
                            [&](Id in) { return ends.contains(in) || passed_.contains(in); })) {
      passed_.insert(id);
    }
  }
}

bool InnerPass::has_nested_inputs() const {
  return std::ranges::any_of(inputs_, [&](Id id) { return passed_.contains(id); });
}

// Rules need sizes that are equal to look equal, so they work on a tape.
std::vector<Value> InnerPass::run(const std::vector<Value>& gradients, bool differentiable,
                                  Guards& guards) {
  std::vector<Id> roots = outputs_;
  roots.insert(roots.end(), inputs_.begin(), inputs_.end());
  std::ranges::transform(gradients, std::back_inserter(roots), &Value::id);
  const std::vector<Id> originals =
      reach(roots, [&](Id each) { return std::span(graph_[each].operands); });
  std::vector<Id> copies = originals;
  std::vector<Id*> places;
  std::ranges::transform(copies, std::back_inserter(places), [](Id& id) { return &id; });
  Tape tape(graph_, places, guards);
  const auto copy_of = [&](Id id) {
    return copies[std::ranges::lower_bound(originals, id) - originals.begin()];
  };

  Function function;
  BitSet wanted;
  for (const Id input : inputs_) {
    wanted.insert(function.inputs.size());
    function.inputs.push_back(copy_of(input));
  }
  std::vector<Id> starts;
  std::vector<Value> incoming;
  for (size_t at = 0; at < outputs_.size(); ++at) {
    function.outputs.push_back({starts.emplace_back(copy_of(outputs_[at])), /*visible=*/false});
    incoming.push_back({&tape.marked(), copy_of(gradients[at].id)});
  }
  function.body = history_of(tape.marked(), starts);
  std::erase_if(function.body, [&](Id id) { return std::ranges::count(function.inputs, id) > 0; });

  std::unordered_map<Id, Id> known;
  for (size_t at = 0; at < originals.size(); ++at) {
    known.emplace(copies[at], originals[at]);
  }
  return copy_back(tape.marked(),
                   pull_back(tape, function, incoming, wanted, differentiable, guards), known,
                   graph_);
}

void InnerPass::free(const std::set<Id>& savers) {
  std::unordered_map<Id, BitSet> reached;  // the variables of each node, by their numbers
  for (size_t at = 0; at < variables_.size(); ++at) {
    reached[variables_[at]].insert(at);
  }
  for (const Id id : history_) {
    BitSet& own = reached[id];
    std::ranges::for_each(inputs_of(graph_[id]), [&](Id input) { own |= reached[input]; });
    if (passed_.contains(id) && savers.contains(id)) {
      std::vector<Id> ends;
      for (size_t at = 0; at < variables_.size(); ++at) {
        if (own.contains(at)) {
          ends.push_back(variables_[at]);
        }
      }
      graph_.free(id, ends);
    }
  }
}

}  // namespace jitfuse::autodiff
