#pragma once

// Marks say where gradients go. Each gives the value that it is put on, and adds no node if no
// gradient can flow through that value, so a program without variables has none.
//
//   Value relu(Value x) {
//     return with_gradient(max(x, 0), x, [](auto g, auto, auto y) { return where(y <= 0, 0, g); });
//   }

#include "ir/builder.h"
#include "ir/guards.h"

namespace jitfuse::ir {

/// What a rule works with. Rules run on a copy of the graph, so one captures no Value, and takes
/// its shapes from here. Forward saves or recomputes whatever it uses of `inputs` and `result`.
struct Pullback {
  Value gradient;  ///< in the result's shape and compute type
  Value result;
  std::vector<Value> inputs;
  Guards& guards;
};

/// One for each input, in its compute type. An input that is left out, or whose gradient is
/// `Value()`, gets none. A 0-dim gradient is broadcast, and that of a 0-dim input is summed.
using Gradients = std::vector<Value>;

inline bool is_active(Value x) { return x.graph->is_active(x.id); }

/// `x` as something that gradients are taken with respect to.
Value variable(Value x);

/// `x` as a constant.
Value detach(Value x);

/// `x` as a node of its own, as each tensor of autograd's graph is. The `linked` values get a
/// gradient of zero through it.
Value distinct(Value x, const std::vector<Value>& linked = {});

/// `x`, whose gradient depends on the `saved` values, if only with a slope of zero. In eager, a
/// second derivative reaches all that the first has read.
Value remembering(Value x, const std::vector<Value>& saved);

/// `result` with `rule` in place of the gradient of how it is computed. The rule may use an input
/// without giving it a gradient, as a norm does with its statistics.
Value with_gradient(Value result, const std::vector<Value>& inputs, Rule rule);

/// For `y` of one input: the rule takes the gradient, `x` and `y`.
Value with_gradient(Value y, Value x, std::function<Value(Value, Value, Value)> rule);

/// `value`, whose gradient goes to `model` as it is.
Value with_gradient_of(Value value, Value model);

/// `x`, with the same bits in backward as in forward, for a rule that tests it for equality.
Value exact(Value x);

}  // namespace jitfuse::ir
