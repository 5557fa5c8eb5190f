// The activation functions of torch.nn.functional.

#include <numbers>

#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

using ir::Size;
using ir::Value;

Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }

Value relu6(Value x) { return min(max(x, 0), 6); }

Value elu(Value x, ir::Operand alpha, ir::Operand scale, ir::Operand input_scale) {
  const Value one = x.like(1.0);
  return where(x > 0, x * scale, expm1(x * input_scale) * (one * alpha * scale));
}

Traced gelu(Call& call) {
  const Value x = call.in(0);
  if (call.text(1) == "none") {
    return call.out(x * 0.5 * (1 + erf(x * (1 / std::numbers::sqrt2))));
  }
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  if (is_reduced(call.dtype())) {
    // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel and so may be approximated.
    return call.out(x / (1 + exp(x * multiply_add(-2 * kScale * kCubic, x * x, -2 * kScale))));
  }
  return call.out(0.5 * x * (1 + tanh(kScale * multiply_add(kCubic, x * x * x, x))));
}

Traced softplus(Call& call) {
  const Value x = call.in(0);
  const bool plain = call.equals(1, 1);
  const Value scaled = plain ? x : x * call.parameter(1);
  const Value soft = log1p(exp(scaled));
  return call.out(where(scaled > call.parameter(2), x, plain ? soft : soft / call.parameter(1)));
}

Traced softshrink(Call& call) {
  call.real(1);  // ATen refuses a negative one
  const Value x = call.in(0);
  const Value width = call.in(1);
  return call.out(where(x > width, x - width, where(x < -width, x + width, x * 0)));
}

Traced prelu(Call& call) {
  const Tensor& input = *call.tensor(0);
  const Tensor& weight = *call.tensor(1);
  const Value x = widen(call.elements(input));
  const ir::Shape shape = x.shape();
  std::vector<Size> channel(weight.rank());
  if (weight.rank() == 1 && weight.sizes[0] != 1) {
    call.guards().require_equal(weight.sizes[0], shape.at(1));
    channel[0] = axes_of(shape)[1];
  }
  const Value slope = widen(reindex(call.elements(weight), shape, channel));
  return call.fresh(narrow(where(x > 0, x, slope * x), call.dtype()), shape);
}

Traced glu(Call& call) {
  const Value x = call.elements(*call.tensor(0));
  ir::Shape shape = x.shape();
  const int axis = call.axis(1, static_cast<int>(shape.size()));
  call.guards().require_equal(remainder(shape[axis], 2), 0);
  shape[axis] = call.guards().extent(quotient(shape[axis], 2));
  std::vector<Size> at = axes_of(shape);
  const Value signal = widen(reindex(x, shape, at));
  at[axis] = at[axis] + shape[axis];
  return call.fresh(narrow(signal * sigmoid(widen(reindex(x, shape, at))), call.dtype()), shape);
}

}  // namespace

void define_activations(Table& table) {
  table.unary("relu", [](Value x) { return max(x, 0); });
  table.unary("relu6", relu6);
  table.unary("sigmoid", sigmoid);
  table.unary("silu", [](Value x) { return x / (1 + exp(-x)); });
  table.complex("silu");
  table.unary("mish", [](Value x) { return x * tanh(log1p(exp(x))); });
  table.unary("log_sigmoid", [](Value x) { return min(x, 0) - log1p(exp(-abs(x))); });
  table.unary("hardsigmoid", [](Value x) { return relu6(x + 3) * (1.0 / 6); });
  table.unary("hardswish", [](Value x) { return x * relu6(x + 3) * (1.0 / 6); });
  table.unary("selu", [](Value x) { return elu(x, 1.6732632423543772, 1.0507009873554805, 1); });
  table.define("elu", [](Call& call) {
    return call.out(elu(call.in(0), call.parameter(1), call.parameter(2), call.parameter(3)));
  });
  table.define("celu", [](Call& call) {
    return call.out(elu(call.in(0), call.real(1), 1, 1 / call.real(1)));
  });
  table.define("leaky_relu", [](Call& call) {
    const Value x = call.in(0);
    return call.out(where(x > 0, x, x * call.parameter(1)));
  });
  table.define("threshold", [](Call& call) {
    const Value x = call.in(0);
    return call.out(where(x <= call.checked(1), call.checked(2), x));
  });
  table.define("hardshrink", [](Call& call) {
    const Value x = call.in(0);
    return call.out(where(abs(x) <= call.checked(1), 0, x));
  });
  table.define("softshrink", softshrink);
  table.define("softplus", softplus);
  table.define("gelu", gelu);
  table.define("prelu", prelu);
  table.define("glu", glu);
}

}  // namespace jitfuse::aten
