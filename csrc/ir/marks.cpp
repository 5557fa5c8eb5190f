#include "ir/marks.h"

#include <algorithm>

namespace jitfuse::ir {
namespace {

Node mark(Value x, const std::vector<Value>& inputs) {
  Node node{.op = Op::Mark,
            .dtype = x.dtype(),
            .shape = x.shape(),
            .operands = {x.id},
            .attribute = MarkKind::Plain};
  for (const Value input : inputs) {
    node.operands.push_back(input.id);
  }
  return node;
}

}  // namespace

Value variable(Value x) {
  Node node = mark(x, {});
  node.attribute = MarkKind::Variable;
  return {x.graph, x.graph->add(std::move(node))};
}

Value detach(Value x) { return is_active(x) ? Value{x.graph, x.graph->add(mark(x, {}))} : x; }

Value distinct(Value x, const std::vector<Value>& linked) {
  std::vector<Value> inputs{x};
  std::ranges::copy_if(linked, std::back_inserter(inputs), is_active);
  return is_active(inputs.back()) ? Value{x.graph, x.graph->add(mark(x, inputs))} : x;
}

Value remembering(Value x, const std::vector<Value>& saved) {
  std::vector<Value> inputs{x};
  std::ranges::copy_if(saved, std::back_inserter(inputs), is_active);
  if (inputs.size() == 1) {
    return x;
  }
  Node node = mark(x, inputs);
  node.attribute = MarkKind::Remembering;
  return {x.graph, x.graph->add(std::move(node))};
}

Value with_gradient(Value result, const std::vector<Value>& inputs, Rule rule) {
  if (std::ranges::none_of(inputs, is_active)) {
    return detach(result);
  }
  Node node = mark(result, inputs);
  node.rule = std::make_shared<const Rule>(std::move(rule));
  return {result.graph, result.graph->add(std::move(node))};
}

Value with_gradient(Value y, Value x, std::function<Value(Value, Value, Value)> rule) {
  return with_gradient(y, {x}, [rule = std::move(rule)](const Pullback& p) {
    return Gradients{rule(p.gradient, p.inputs[0], p.result)};
  });
}

Value with_gradient_of(Value value, Value model) {
  return with_gradient(value, model, [](Value g, Value /*x*/, Value /*y*/) { return g; });
}

Value exact(Value x) { return is_active(x) ? apply(Op::Exact, {x}) : x; }

}  // namespace jitfuse::ir
