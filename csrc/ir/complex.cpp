// Branch cuts follow the signs of zeros, as in C. Where C gives NaN in either part, so does this,
// though not always in the same one.

#include "ir/complex.h"

#include <cmath>
#include <numbers>

#include "ir/marks.h"
#include "support/error.h"

namespace jitfuse::ir {
namespace {

struct Parts {
  Value x;
  Value y;
};

Parts parts(Value z) { return {real(z), imag(z)}; }

Value part(Op op, Value z) {
  return {z.graph,
          z.graph->add(
              {.op = op, .dtype = part_type(z.dtype()), .shape = z.shape(), .operands = {z.id}})};
}

Value sinh(Value x) { return apply(Op::Sinh, {x}); }
Value cosh(Value x) { return apply(Op::Cosh, {x}); }
Value asinh(Value x) { return apply(Op::Asinh, {x}); }
Value atan2(Value y, Value x) { return apply(Op::Atan2, {y, x}); }
Value hypot(Value x, Value y) { return apply(Op::Hypot, {x, y}); }
Value is_infinite(Value x) { return eq(abs(x), HUGE_VAL); }
Value is_infinite(Parts z) { return is_infinite(z.x) | is_infinite(z.y); }

Parts select(Value test, Parts a, Parts b) {
  return {where(test, a.x, b.x), where(test, a.y, b.y)};
}
Parts scaled(Parts z, double factor) { return {z.x * factor, z.y * factor}; }
Parts times_i(Parts z) { return {-z.y, z.x}; }
Parts over_i(Parts z) { return {z.y, -z.x}; }

Parts times(Parts a, Parts b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }

Parts product_plus(Parts a, Parts b, Parts c) {
  return {multiply_add(a.x, b.x, multiply_add(-a.y, b.y, c.x)),
          multiply_add(a.x, b.y, multiply_add(a.y, b.x, c.y))};
}

/// Smith's method: dividing through by the divisor's larger part keeps its square from overflowing.
Parts over(Parts a, Parts b) {
  const Value wide = abs(b.x) >= abs(b.y);
  const Parts top = select(wide, a, over_i(a));
  const Parts bottom = select(wide, b, over_i(b));
  const Value ratio = bottom.y / bottom.x;
  const Value scale = 1 / (bottom.x + bottom.y * ratio);
  return select(eq(b.x, 0) & eq(b.y, 0), scaled(a, HUGE_VAL),
                {(top.x + top.y * ratio) * scale, (top.y - top.x * ratio) * scale});
}

Parts root(Parts z) {
  const Value larger = sqrt(abs(z.x) * 0.5 + hypot(z.x, z.y) * 0.5);
  const Value smaller = where(eq(larger, 0), 0, abs(z.y) / (2 * larger));
  return select(is_infinite(z.y), {abs(z.y), z.y},
                {where(z.x < 0, smaller, larger), copysign(where(z.x < 0, larger, smaller), z.y)});
}

/// `size * sin(angle)`, which on the real axis is 0 even if `size` has overflowed.
Value rise(Value size, Value angle) {
  return where(eq(angle, 0), copysign(1, size), size) * sin(angle);
}

Parts exponential(Parts z) {
  // The modulus overflows before the parts do, so a large one is applied in two halves.
  const Value large = z.x > (z.x.dtype() == DType::F32 ? 88 : 709);
  const Value first = exp(where(large, z.x * 0.5, z.x));
  const Value second = where(large, first, 1);
  const Value angle = where(eq(z.x, -HUGE_VAL) & ~(abs(z.y) < HUGE_VAL), 0, z.y);
  return {first * cos(angle) * second, where(eq(angle, 0), angle, first * sin(angle) * second)};
}

Parts exponential_less_one(Parts z) {
  const Value half = sin(z.y * 0.5);
  return {expm1(z.x) * cos(z.y) - 2 * half * half, exp(z.x) * sin(z.y)};
}

/// `log(hypot(x, y))`, given `x - 1`. Near the unit circle it is taken from what the square exceeds
/// 1 by, which keeps its small digits.
Value log_modulus(Parts z, Value x_less_one) {
  const Value modulus = hypot(z.x, z.y);
  const Value excess = multiply_add(x_less_one, x_less_one + 2, z.y * z.y);
  return where((modulus > 0.75) & (modulus < 1.5), 0.5 * log1p(excess), log(modulus));
}

Parts logarithm(Parts z) { return {log_modulus(z, z.x - 1), atan2(z.y, z.x)}; }

Parts logarithm_of_one_plus(Parts z) {
  return {log_modulus({z.x + 1, z.y}, z.x), atan2(z.y, z.x + 1)};
}

Parts hyperbolic_sine(Parts z) { return {sinh(z.x) * cos(z.y), rise(cosh(z.x), z.y)}; }

Parts hyperbolic_cosine(Parts z) { return {cosh(z.x) * cos(z.y), rise(sinh(z.x), z.y)}; }

/// Kahan's form, in which nothing cancels. Far from the imaginary axis its squares would overflow.
Parts hyperbolic_tangent(Parts z) {
  const Value slope = apply(Op::Tan, {where(is_infinite(z.x), 0, z.y)});
  const Value secant2 = multiply_add(slope, slope, 1);
  const Value s = sinh(z.x);
  const Value divisor = multiply_add(secant2, s * s, 1);
  return select(abs(z.x) > (z.x.dtype() == DType::F32 ? 11 : 22),
                {copysign(1, z.x), 4 * slope / secant2 * exp(-2 * abs(z.x))},
                {secant2 * sqrt(multiply_add(s, s, 1)) * s / divisor, slope / divisor});
}

/// The arcsine and the arccosine share Kahan's two roots, and so their imaginary part up to sign.
struct Arcs {
  Parts sine;
  Parts cosine;
};

Arcs arcs(Parts z) {
  const Parts minus = root({1 - z.x, -z.y});
  const Parts plus = root({1 + z.x, z.y});
  const Value far = is_infinite(z);
  const Value height =
      where(far, copysign(HUGE_VAL, z.y), asinh(minus.x * plus.y - minus.y * plus.x));
  const Value run = where(far, abs(z.y), minus.x * plus.x - minus.y * plus.y);
  return {{atan2(z.x, run), height},
          {where(far, atan2(abs(z.y), z.x), 2 * atan2(minus.x, plus.x)), -height}};
}

Parts inverse_hyperbolic_cosine(Parts z) {
  const Parts arc = arcs(z).cosine;
  return {abs(arc.y), copysign(arc.x, z.y)};
}

Parts inverse_hyperbolic_tangent(Parts z) {
  const Value size = abs(z.x);
  const Value gap = 1 - size;
  const Value ratio = 2 * sqrt(size) / hypot(gap, z.y);
  const Value run = where(ratio > 1e9, 0.5 * log(ratio), 0.25 * log1p(ratio * ratio));
  return select(is_infinite(z.y) | (is_infinite(z.x) & ~is_nan(z.y)),
                {copysign(0, z.x), copysign(std::numbers::pi / 2, z.y)},
                {copysign(run, z.x), 0.5 * atan2(z.y, 0.5 * (gap * (1 + size) - z.y * z.y))});
}

Parts function_of(Op op, Parts z) {
  switch (op) {
    case Op::Neg:
      return {-z.x, -z.y};
    case Op::Sqrt:
      return root(z);
    case Op::Rsqrt:
      return over({z.x.like(1.0), z.x.like(0.0)}, root(z));
    case Op::Exp:
      return exponential(z);
    case Op::Exp2:
      return exponential(scaled(z, std::numbers::ln2));
    case Op::Expm1:
      return exponential_less_one(z);
    case Op::Log:
      return logarithm(z);
    case Op::Log2:
      return scaled(logarithm(z), std::numbers::log2e);
    case Op::Log10:
      return scaled(logarithm(z), std::numbers::log10e);
    case Op::Log1p:
      return logarithm_of_one_plus(z);
    case Op::Sinh:
      return hyperbolic_sine(z);
    case Op::Cosh:
      return hyperbolic_cosine(z);
    case Op::Tanh:
      return hyperbolic_tangent(z);
    case Op::Sin:
      return over_i(hyperbolic_sine(times_i(z)));
    case Op::Cos:
      return hyperbolic_cosine(times_i(z));
    case Op::Tan:
      return over_i(hyperbolic_tangent(times_i(z)));
    case Op::Asin:
      return arcs(z).sine;
    case Op::Acos:
      return arcs(z).cosine;
    case Op::Atan:
      return over_i(inverse_hyperbolic_tangent(times_i(z)));
    case Op::Asinh:
      return over_i(arcs(times_i(z)).sine);
    case Op::Acosh:
      return inverse_hyperbolic_cosine(z);
    case Op::Atanh:
      return inverse_hyperbolic_tangent(z);
    default:
      fail(op, " does not take a complex number");
  }
}

Parts function_of(Op op, Parts a, Parts b) {
  switch (op) {
    case Op::Add:
      return {a.x + b.x, a.y + b.y};
    case Op::Sub:
      return {a.x - b.x, a.y - b.y};
    case Op::Mul:
      return times(a, b);
    case Op::Div:
      return over(a, b);
    case Op::Pow:
      return exponential(times(b, logarithm(a)));
    default:
      fail(op, " does not take two complex numbers");
  }
}

/// The derivative of `y = op(z)`. Those of the formulas above would be wrong where they branch.
Value slope_of(Op op, Value z, Value y) {
  switch (op) {
      // clang-format off
    case Op::Sqrt:  return 0.5 / y;
    case Op::Rsqrt: return -0.5 * (y * y * y);
    case Op::Exp:   return y;
    case Op::Exp2:  return y * std::numbers::ln2;
    case Op::Expm1: return y + 1;
    case Op::Log:   return 1 / z;
    case Op::Log2:  return std::numbers::log2e / z;
    case Op::Log10: return std::numbers::log10e / z;
    case Op::Log1p: return 1 / (z + 1);
    case Op::Sinh:  return cosh(z);
    case Op::Cosh:  return sinh(z);
    case Op::Tanh:  return 1 - y * y;
    case Op::Sin:   return cos(z);
    case Op::Cos:   return -sin(z);
    case Op::Tan:   return 1 + y * y;
    case Op::Asin:  return rsqrt(1 - z * z);
    case Op::Acos:  return -rsqrt(1 - z * z);
    case Op::Atan:  return 1 / (z * z + 1);
    case Op::Asinh: return rsqrt(z * z + 1);
    case Op::Acosh: return rsqrt(z + 1) * rsqrt(z - 1);
    case Op::Atanh: return 1 / (1 - z * z);
    default:        fail(op, " has no complex derivative");
      // clang-format on
  }
}

/// A gradient is multiplied by the conjugate of a derivative.
Gradients pull_back(Op op, const Pullback& p) {
  const Value g = p.gradient;
  const Value a = p.inputs[0];
  if (op == Op::Abs) {
    const Value scale = where(eq(p.result, 0), 0, g / where(eq(p.result, 0), 1, p.result));
    return {on_parts(a, [&](Value part) { return part * scale; })};
  }
  if (p.inputs.size() == 1) {
    return {g * conj(slope_of(op, a, p.result))};
  }
  const Value b = p.inputs[1];
  if (op == Op::Div) {
    return {g / conj(b), -g * conj(a / b / b)};
  }
  const Value is_flat = eq(a, 0) & eq(imag(b), 0) & (real(b) >= 0);
  return {where(eq(b, 0), 0, g * conj(b * pow(a, b - 1))),
          g * where(is_flat, 0, conj(p.result * log(a)))};
}

Value with_complex_gradient(Value result, Op op, std::span<const Value> operands) {
  if (op == Op::Neg || op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Fma) {
    return result;
  }
  return with_gradient(result, {operands.begin(), operands.end()},
                       [op](const Pullback& p) { return pull_back(op, p); });
}

}  // namespace

Value complex(Operand real, Operand imag) {
  const Value x = real.value.graph != nullptr ? real.value : imag.value.like(real.number);
  const Value y = imag.value.graph != nullptr ? imag.value : x.like(imag.number);
  return {x.graph, x.graph->add({.op = Op::Complex,
                                 .dtype = x.dtype() == DType::F32 ? DType::C64 : DType::C128,
                                 .shape = x.shape().empty() ? y.shape() : x.shape(),
                                 .operands = {x.id, y.id}})};
}

Value real(Value z) { return part(Op::Real, z); }

Value imag(Value z) { return part(Op::Imag, z); }

Value conj(Value z) {
  if (!is_complex(z.dtype())) {
    return z;
  }
  const auto [x, y] = parts(z);
  return complex(x, -y);
}

Value squared_magnitude(Value z) {
  if (!is_complex(z.dtype())) {
    return z * z;
  }
  const auto [x, y] = parts(z);
  return multiply_add(x, x, y * y);
}

Value on_parts(Value z, const std::function<Value(Value)>& linear) {
  const Value x = linear(real(z));
  return complex(x, linear(imag(z)));
}

Value expand_complex(Op op, std::span<const Value> operands) {
  const Parts a = parts(operands[0]);
  if (op == Op::Abs) {
    return with_complex_gradient(hypot(a.x, a.y), op, operands);
  }
  const Parts b = parts(operands[operands.size() > 1 ? 1 : 0]);
  if (op == Op::Eq) {
    return eq(a.x, b.x) & eq(a.y, b.y);
  }
  if (op == Op::Ne) {
    return ne(a.x, b.x) | ne(a.y, b.y);
  }
  const auto [x, y] = op == Op::Fma          ? product_plus(a, b, parts(operands[2]))
                      : operands.size() == 2 ? function_of(op, a, b)
                                             : function_of(op, a);
  return with_complex_gradient(complex(x, y), op, operands);
}

}  // namespace jitfuse::ir
