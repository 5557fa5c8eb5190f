// The activation functions of torch.nn.functional.

#include <cmath>
#include <numbers>

#include "aten/elementary.h"
#include "aten/table.h"
#include "ir/complex.h"
#include "ir/simplify.h"
#include "support/torch_release.h"

namespace jitfuse::aten {
namespace {

/// The first argument. From torch 2.16 on, some of ATen's CPU kernels give a NaN in it the gradient
/// `at_nan`, where the GPU's treat it as a large number.
Value operand(Call& call, double at_nan) {
  const Value given = call.in(0);
  if (call.on_gpu() || !torch_since(2, 16)) {
    return given;
  }
  return with_gradient(given, given, [at_nan](Value g, Value x, Value /*y*/) {
    return where(is_nan(x), at_nan, g);
  });
}

/// `y`, whose gradient passes only where `x` is strictly between the bounds.
Value passing_between(Value y, Value x, Value low, Value high) {
  return with_gradient(y, {x, low, high}, [](const Pullback& p) {
    const Value x = p.inputs[0];
    return Gradients{where((x <= p.inputs[1]) | (x >= p.inputs[2]), 0, p.gradient)};
  });
}

Value relu6(Value x) {
  const Value low = x.like(int64_t{0});
  const Value high = x.like(int64_t{6});
  return passing_between(min(max(x, low), high), x, low, high);
}

/// Backward compares with the bounds before they are rounded to 16 bits.
Traced hardtanh(Call& call) {
  const Value x = operand(call, 0);
  const Value low = clamping_bound(call, 1);
  const Value y = min(max(x, low), clamping_bound(call, 2));
  return call.out(passing_between(y, x, call.precise(1), call.precise(2)));
}

/// An argument that ATen rounds to 16 bits on the GPU, but not on the CPU.
Value limit(Call& call, size_t at) { return call.on_gpu() ? call.checked(at) : call.parameter(at); }

Value silu(Value x) {
  return with_gradient(x / (1 + exp(-x)), x, [](Value g, Value x, Value /*y*/) {
    const Value gate = sigmoid(x);
    return g * conj(gate * multiply_add(x, 1 - gate, 1));
  });
}

Value mish(Value x) {
  const auto gate_of = [](Value z) { return tanh(log1p(exp(z))); };
  return with_gradient(x * gate_of(x), x, [=](Value g, Value x, Value /*y*/) {
    const Value gate = gate_of(x);
    return g * (gate + x * sigmoid(x) * (1 - gate * gate));
  });
}

Value hardsigmoid(Value x) {
  return with_gradient(relu6(x + 3) * (1.0 / 6), x, [](Value g, Value x, Value /*y*/) {
    return where((x > -3) & (x < 3), g * (1.0 / 6), 0);
  });
}

Value hardswish(Value x) {
  return with_gradient(x * relu6(x + 3) * (1.0 / 6), x, [](Value g, Value x, Value /*y*/) {
    return where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g));
  });
}

Value elu(Value x, ir::Operand alpha, ir::Operand scale, ir::Operand input_scale) {
  const Value one = x.like(1.0);
  const Value depth = one * alpha * scale;
  const Value y = where(x > 0, x * scale, expm1(x * input_scale) * depth);
  return with_gradient(y, {x, depth, one * scale, one * input_scale}, [](const Pullback& p) {
    const Value x = p.inputs[0];
    const Value curve = p.inputs[3] * p.inputs[1] * exp(where(x < 0, x, 0) * p.inputs[3]);
    return Gradients{p.gradient * where(x <= 0, curve, p.inputs[2])};
  });
}

Traced gelu(Call& call) {
  const Value x = call.in(0);
  return call.out(call.text(1) == "none" ? exact_gelu(x) : tanh_gelu(x, is_reduced(call.dtype())));
}

Traced softplus(Call& call) {
  const Value x = call.in(0);
  const bool plain = call.equals(1, 1);
  const Value scaled = plain ? x : x * call.parameter(1);
  const Value soft = log1p(exp(scaled));
  const Value threshold = call.parameter(2);
  const Value y = where(scaled > threshold, x, plain ? soft : soft / call.parameter(1));
  return call.out(with_gradient(y, {x, scaled, threshold}, [](const Pullback& p) {
    const Value scaled = p.inputs[1];
    const Value gate = sigmoid(where(scaled < p.inputs[2], scaled, detach(scaled)));
    return Gradients{where(scaled > p.inputs[2], p.gradient, p.gradient * gate)};
  }));
}

Traced softshrink(Call& call) {
  call.real(1);  // ATen refuses a negative one
  const Value x = operand(call, 0);
  const Value width = limit(call, 1);
  const Value y = where(x > width, x - width, where(x < -width, x + width, x * 0));
  return call.out(with_gradient(y, {x, call.in(1)}, [](const Pullback& p) {
    return Gradients{where(abs(p.inputs[0]) <= p.inputs[1], 0, p.gradient)};
  }));
}

Traced prelu(Call& call) {
  const Tensor& input = *call.tensor(0);
  const Tensor& weight = *call.tensor(1);
  const Value x = widen(call.elements(input));
  const Shape shape = x.shape();
  std::vector<Size> channel(weight.rank());
  if (weight.rank() == 1 && weight.sizes[0] != 1) {
    call.guards().require_equal(weight.sizes[0], shape.at(1));
    channel[0] = axes_of(shape)[1];
  }
  const Value slope = widen(reindex(call.elements(weight), shape, channel));
  // Eager's first derivative counts 0 as negative, and its second as positive.
  const Value y = with_gradient(where(x > 0, x, slope * x), {x, slope}, [](const Pullback& p) {
    const Value g = p.gradient;
    const Value x = p.inputs[0];
    const Value first = g * where(x > 0, 1, p.inputs[1]);
    return Gradients{with_gradient_of(first, g * where(x >= 0, 1, p.inputs[1])),
                     where(x >= 0, 0, x * g)};
  });
  return call.fresh(narrow(y, call.dtype()), shape);
}

Traced glu(Call& call) {
  const Value x = call.elements(0);
  Shape shape = x.shape();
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
  table.unary("relu", relu);
  table.define("relu6", [](Call& call) { return call.out(relu6(operand(call, 0))); });
  table.define("hardtanh", hardtanh);
  table.unary("sigmoid", sigmoid);
  table.unary("silu", silu);
  table.complex("silu");
  table.unary("mish", mish);
  table.unary("log_sigmoid", log_sigmoid);
  table.unary("hardsigmoid", hardsigmoid);
  table.define("hardswish", [](Call& call) { return call.out(hardswish(operand(call, NAN))); });
  table.define("selu", [](Call& call) {
    return call.out(elu(operand(call, NAN), 1.6732632423543772, 1.0507009873554805, 1));
  });
  table.define("elu", [](Call& call) {
    return call.out(
        elu(operand(call, NAN), call.parameter(1), call.parameter(2), call.parameter(3)));
  });
  table.define("celu", [](Call& call) {
    return call.out(elu(operand(call, NAN), call.real(1), 1, 1 / call.real(1)));
  });
  table.define("leaky_relu", [](Call& call) {
    const Value x = call.in(0);
    return call.out(where(x > 0, x, x * call.parameter(1)));
  });
  table.define("threshold", [](Call& call) {
    const Value x = call.in(0);
    return call.out(where(x <= limit(call, 1), call.checked(2), x));
  });
  table.define("hardshrink", [](Call& call) {
    const Value x = operand(call, 0);
    return call.out(where(abs(x) <= call.checked(1), 0, x));
  });
  table.define("softshrink", softshrink);
  table.define("softplus", softplus);
  table.define("gelu", gelu);
  table.define("prelu", prelu);
  table.define("glu", glu);
  table.remembers("relu relu6 hardtanh leaky_relu threshold hardshrink softshrink prelu");
}

}  // namespace jitfuse::aten
