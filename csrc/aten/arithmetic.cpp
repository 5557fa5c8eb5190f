// Sums, products, quotients, powers, rounding, and the smaller or larger of two.

#include <cmath>
#include <numbers>

#include "aten/elementary.h"
#include "aten/networks.h"
#include "aten/table.h"
#include "ir/complex.h"
#include "support/torch_release.h"

namespace jitfuse::aten {
namespace {

/// On the CPU, a sum rounds its scalars to the tensor's dtype first.
Value addend(Call& call, size_t at) { return call.on_gpu() ? call.precise(at) : call.in(at); }

/// `a + alpha * b`, or with a minus. A complex `alpha` of 1 still turns an infinite part into NaN.
Traced sum(Call& call, size_t a, size_t b, bool subtracts) {
  const Value x = addend(call, a);
  const Value y = addend(call, b);
  if (!is_complex(call.dtype()) && call.equals(2, 1)) {
    const Value result = subtracts ? x - y : x + y;
    if (!subtracts) {
      note_sum(call, result);
    }
    return call.out(result);
  }
  const Value alpha = call.on_gpu() ? call.parameter(2) : call.checked(2);
  return call.out(multiply_add(subtracts ? -alpha : alpha, y, x));
}

/// On the GPU, ATen divides by a scalar by multiplying with its reciprocal.
Value true_quotient(Call& call) {
  const Value a = call.precise(0);
  if (call.on_gpu() && call.is_scalar(1)) {
    return a * (1 / call.precise(1));
  }
  return a / call.precise(1);
}

/// Whether `mod`, which has the dividend's sign, is on the other side of zero from the divisor.
Value overshoots(Value mod, Value b) { return ne(mod, 0) & ((b < 0) ^ (mod < 0)); }

Value remainder(Value a, Value b) {
  const Value mod = fmod(a, b);
  return where(overshoots(mod, b), mod + b, mod);
}

/// Python's `//`, which for floats is not `floor(a / b)`.
Value floor_quotient(Value a, Value b) {
  const Value mod = fmod(a, b);
  if (is_integer(a.dtype())) {
    return a / b - cast(overshoots(mod, b), a.dtype());
  }
  const Value near = (a - mod) / b - cast(overshoots(mod, b), a.dtype());
  const Value whole = floor(near);
  const Value rounded = where(near - whole > 0.5, whole + 1, whole);
  return where(eq(b, 0), a / b, where(eq(near, 0), copysign(0, a / b), rounded));
}

Traced floor_divide(Call& call) {
  return call.out(detach(floor_quotient(call.in(0), call.precise(1))));
}

Traced divide(Call& call) {
  if (!call.has(2)) {
    return call.out(true_quotient(call));
  }
  if (call.text(2) == "floor") {
    return floor_divide(call);
  }
  if (is_integer(call.dtype())) {
    return call.out(call.in(0) / call.in(1));
  }
  const Value quotient = detach(true_quotient(call));
  return call.out(trunc(call.is_scalar(1) ? quotient : widen(narrow(quotient, call.dtype()))));
}

Value power(Value base, Value exponent) {
  return base.dtype() == DType::Bool ? base | ~exponent : pow(base, exponent);
}

Value square(Value x) {
  return with_gradient(x * x, x, [](Value g, Value x, Value /*y*/) { return g * conj(2 * x); });
}

/// ATen has formulas of its own for some exponents, which differ from `pow` at -0 and -infinity.
Traced power_of_scalar(Call& call) {
  const Value x = call.in(0);
  if (call.equals(1, 2)) {
    return call.out(square(x));
  }
  if (call.equals(1, 3)) {
    return call.out(with_gradient(x * x * x, x,
                                  [](Value g, Value x, Value /*y*/) { return g * (3 * (x * x)); }));
  }
  if (call.equals(1, 1)) {
    return call.out(is_active(x) ? remembering(x, {x}) : x);
  }
  if (is_active(x) && call.equals(1, 0)) {
    return call.out(x.like(1.0));
  }
  const bool has_roots = call.on_gpu() || call.dtype() != DType::F16;
  if (!is_floating(call.dtype())) {
    if (std::holds_alternative<Size>(call[1])) {
      call.guards().less(call.size(1), 0);  // ATen refuses a negative one
    }
  } else if (has_roots && call.equals(1, 0.5)) {
    return call.out(sqrt(x));
  } else if (has_roots && call.equals(1, -0.5)) {
    return call.out(rsqrt(x));
  } else if (call.equals(1, -1)) {
    return call.out(1 / x);
  } else if (call.equals(1, -2)) {
    return call.out(with_gradient(1 / (x * x), x, [](Value g, Value x, Value /*y*/) {
      const Value inverse = 1 / x;
      return g * (-2 * inverse * inverse * inverse);
    }));
  }
  const Value exponent = call.checked(1);
  if (torch_since(2, 16) && !call.on_gpu() && call.dtype() == DType::F32) {
    return call.out(cast(pow(cast(x, DType::F64), call.in(1, DType::F64)), DType::F32));
  }
  return call.out(power(x, exponent));
}

/// From torch 2.16 on, a bound that is a tensor shares the gradient with an element that equals it.
bool shares_ties(const Call& call, size_t bound_at) {
  return torch_since(2, 16) && std::holds_alternative<TensorRef>(call[bound_at]);
}

Traced clamp_min(Call& call, size_t at) {
  const Value x = call.in(0);
  const Value low = clamping_bound(call, at);
  return call.out(shares_ties(call, at) ? max(x, low) : clamped_below(x, low));
}

Traced clamp_max(Call& call, size_t at) {
  const Value x = call.in(0);
  const Value high = clamping_bound(call, at);
  return call.out(shares_ties(call, at) ? min(x, high) : clamped_above(x, high));
}

/// The inputs of these two rules are the elements, the lower bound and the upper one.
Gradients clamp_without_sharing(const Pullback& p) {
  const Value x = p.inputs[0];
  const Value low = p.inputs[1];
  const Value high = p.inputs[2];
  const Value inside = torch_since(2, 16) ? (x > low) & (x < high) : (x >= low) & (x <= high);
  return {where(inside, p.gradient, 0), where((x < low) & (low < high), p.gradient, 0),
          where((x > high) | (high < low), p.gradient, 0)};
}

Gradients clamp_with_sharing(const Pullback& p) {
  const Value x = p.inputs[0];
  const Value low = p.inputs[1];
  const Value high = p.inputs[2];
  const Value ties_low = (low < high) & eq(x, low);
  const Value ties_high = (low < high) & eq(x, high);
  const Value share = where(ties_low | ties_high, p.gradient * 0.5, p.gradient);
  return {where((x < low) | (x > high), 0, share),
          where(ties_low | ((x < low) & (low <= high)), share, 0),
          where(ties_high | ((x > high) & (low <= high)) | (high < low), share, 0)};
}

/// Bounds that cross give the upper one, and all the gradient to it.
Traced clamp(Call& call) {
  if (!call.has(1) || !call.has(2)) {
    return call.has(1) ? clamp_min(call, 1) : clamp_max(call, 2);
  }
  const Value x = call.in(0);
  const Value low = clamping_bound(call, 1);
  const Value high = clamping_bound(call, 2);
  return call.out(with_gradient(min(max(x, low), high), {x, low, high},
                                shares_ties(call, 1) ? clamp_with_sharing : clamp_without_sharing));
}

/// `a` where it `wins` or `b` is NaN. A tie gives `b`, but the gradient to `a`, or from torch 2.16
/// on half of it to each.
Value ignoring_nan(Value a, Value b, Value wins) {
  const Value takes_first = is_nan(b) | wins;
  const Value result = where(takes_first, a, b);
  if (torch_since(2, 16)) {
    return with_gradient(result, {a, b, takes_first, eq(a, b)}, [](const Pullback& p) {
      const Value half = p.gradient * 0.5;
      return Gradients{where(p.inputs[3], half, where(p.inputs[2], p.gradient, 0)),
                       where(p.inputs[3], half, where(p.inputs[2], 0, p.gradient))};
    });
  }
  return with_gradient(result, {a, b, takes_first | eq(a, b)}, [](const Pullback& p) {
    return Gradients{where(p.inputs[2], p.gradient, 0), where(p.inputs[2], 0, p.gradient)};
  });
}

Traced lerp(Call& call) {
  const Value start = call.in(0);
  const Value end = call.in(1);
  const Value weight = call.precise(2);
  const Value gap = end - start;
  return call.out(where(abs(weight) < 0.5, multiply_add(weight, gap, start),
                        multiply_add(weight - 1, gap, end)));
}

/// On the GPU, ATen rounds the scale and each step to the tensor's dtype.
Traced round_to_decimals(Call& call) {
  supported_if(is_floating(call.dtype()), "the dtype is not floating");
  const auto rounded = [&](Value x) { return call.on_gpu() ? widen(cast(x, call.dtype())) : x; };
  const int64_t decimals = call.integer(1);
  const Value x = call.in(0);
  const Value scale = rounded(x.like(std::pow(10.0, std::abs(decimals))));
  return call.out(decimals < 0 ? round(rounded(x / scale)) * scale
                               : round(rounded(x * scale)) / scale);
}

Traced nan_to_num(Call& call) {
  const DType dtype = part_type(call.dtype());
  if (!is_floating(dtype)) {
    return call.out(call.in(0));
  }
  const auto replace = [&](Value x) {
    const auto or_else = [&](size_t at, double fallback) {
      return call.has(at) ? call.in(at, dtype) : x.like(fallback);
    };
    const double largest = info(dtype).largest;
    const Value finite = where(eq(x, HUGE_VAL), or_else(2, largest),
                               where(eq(x, -HUGE_VAL), or_else(3, -largest), x));
    return where(is_nan(x), or_else(1, 0), finite);
  };
  return call.out(is_complex(call.dtype()) ? on_parts(call.in(0), replace) : replace(call.in(0)));
}

}  // namespace

void define_arithmetic(Table& table) {
  table.define("add.Tensor add.Scalar", [](Call& call) { return sum(call, 0, 1, false); });
  table.define("sub.Tensor sub.Scalar", [](Call& call) { return sum(call, 0, 1, true); });
  table.define("rsub.Tensor rsub.Scalar", [](Call& call) { return sum(call, 1, 0, true); });
  table.define("mul.Tensor mul.Scalar", [](Call& call) {
    const Value a = call.precise(0);
    const Value b = call.precise(1);
    const Value product = a * b;
    note_scaling(call, product, a, b);
    return call.out(product);
  });
  table.define("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode", divide);
  table.define("floor_divide floor_divide.Scalar", floor_divide);
  table.binary("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", remainder);
  table.primitive("fmod.Tensor fmod.Scalar", Op::Fmod);
  table.primitive("gcd", Op::Gcd);
  table.binary("lcm", [](Value a, Value b) {
    const Value common = apply(Op::Gcd, {a, b});
    return where(eq(common, 0), 0, abs(a / common * b));
  });
  table.define("addcmul", [](Call& call) {
    const Value a = call.in(0);
    const Value b = call.in(1);
    const Value c = call.in(2);
    return call.out(call.equals(3, 1) ? multiply_add(b, c, a)
                                      : multiply_add(call.parameter(3), b * c, a));
  });
  table.define("addcdiv", [](Call& call) {
    return call.out(multiply_add(call.parameter(3), call.in(1) / call.in(2), call.in(0)));
  });
  table.define("lerp.Scalar lerp.Tensor", lerp);

  table.binary("pow.Tensor_Tensor pow.Scalar float_power.Tensor_Tensor float_power.Scalar", power);
  table.define("pow.Tensor_Scalar float_power.Tensor_Scalar", power_of_scalar);
  table.unary("square", square);
  table.unary("reciprocal", [](Value x) {
    return with_gradient(1 / x, x, [](Value g, Value /*x*/, Value y) { return -g * conj(y * y); });
  });
  table.primitive("sqrt", Op::Sqrt);
  table.primitive("rsqrt", Op::Rsqrt);
  table.unary("deg2rad", [](Value x) { return x * (std::numbers::pi / 180); });
  table.unary("rad2deg", [](Value x) { return x * (180 / std::numbers::pi); });

  table.primitive("neg", Op::Neg);
  table.unary("abs prim::abs", [](Value x) { return x.dtype() == DType::Bool ? x : abs(x); });
  table.unary("sign sgn", [](Value x) { return x.dtype() == DType::Bool ? x : sign(x); });
  table.primitive("copysign.Tensor copysign.Scalar", Op::CopySign);
  table.define("nextafter", [](Call& call) {
    supported_if(!is_reduced(call.dtype()), "it has no lowering for 16-bit floats");
    return call.out(apply(Op::NextAfter, {call.in(0), call.in(1)}));
  });
  table.binary("heaviside", [](Value x, Value at_zero) {
    return where(eq(x, 0), at_zero, cast(x > 0, x.dtype()));
  });

  for (const Op op : {Op::Floor, Op::Ceil, Op::Round, Op::Trunc}) {
    table.unary(info(op).name,
                [op](Value x) { return is_floating(x.dtype()) ? apply(op, {x}) : x; });
  }
  table.define("round.decimals", round_to_decimals);
  table.unary("frac", [](Value x) { return x - trunc(x); });
  table.define("nan_to_num", nan_to_num);

  table.primitive("maximum max.other", Op::Max);
  table.primitive("minimum min.other", Op::Min);
  table.binary("fmax", [](Value a, Value b) { return ignoring_nan(a, b, a > b); });
  table.binary("fmin", [](Value a, Value b) { return ignoring_nan(a, b, a < b); });
  table.define("clamp clamp.Tensor", clamp);
  table.define("clamp_min clamp_min.Tensor", [](Call& call) { return clamp_min(call, 1); });
  table.define("clamp_max clamp_max.Tensor", [](Call& call) { return clamp_max(call, 1); });
}

}  // namespace jitfuse::aten
