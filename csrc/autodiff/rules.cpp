#include "autodiff/rules.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "autodiff/shares.h"
#include "ir/complex.h"
#include "ir/library.h"
#include "support/error.h"
#include "support/torch_release.h"

namespace jitfuse::autodiff {
namespace {

using ir::Gradients;
using ir::Pullback;

constexpr double kPi = std::numbers::pi;
constexpr double kTwoOverRootPi = 2 * std::numbers::inv_sqrtpi;

/// `y = op(x)`. The formulas are in the gradient `g`.
Value of_unary(Op op, Value g, Value x, Value y) {
  const auto at_x = [&](Op other) { return apply(other, {x}); };
  // I1(x) / x and J1(x) / x are 1/2 at 0. Before torch 2.16, NaN counts as 0.
  const auto bessel_slope = [&](const std::function<Value(Value)>& formula) {
    const double tiny = x.dtype() == DType::F64 ? 0x1p-52 : 0x1p-23;
    const Value is_large = torch_since(2, 16) ? ~(abs(x) <= tiny) : abs(x) > tiny;
    return g * where(is_large, formula(where(is_large, x, 1)), 0.5);
  };
  switch (op) {
      // clang-format off
    case Op::Exact:    return g;
    case Op::Neg:      return -g;
    case Op::Abs:      return g * sign(x);
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Trunc:
    case Op::Logb:     return g.like(0.0);
    case Op::Sqrt:     return g / (2 * y);
    case Op::Rsqrt:    return -0.5 * g * (y * y * y);
    case Op::Exp:      return g * y;
    case Op::Exp2:     return g * y * std::numbers::ln2;
    case Op::Expm1:    return g * (y + 1);
    case Op::Log:      return g / x;
    case Op::Log2:     return g / (x * std::numbers::ln2);
    case Op::Log10:    return g / (x * std::numbers::ln10);
    case Op::Log1p:    return g / (x + 1);
    case Op::Sin:      return g * cos(x);
    case Op::Cos:      return g * -sin(x);
    case Op::Tan:      return g * (1 + y * y);
    case Op::Asin:     return g * rsqrt(1 - x * x);
    case Op::Acos:     return g * -rsqrt(1 - x * x);
    case Op::Atan:     return g / (x * x + 1);
    case Op::Sinh:     return g * at_x(Op::Cosh);
    case Op::Cosh:     return g * at_x(Op::Sinh);
    case Op::Tanh:     return g * multiply_add(-y, y, 1);
    case Op::Asinh:    return g * rsqrt(x * x + 1);
    case Op::Acosh:    return g * rsqrt(x * x - 1);
    case Op::Atanh:    return g / (1 - x * x);
    case Op::Erf:      return kTwoOverRootPi * exp(-(x * x)) * g;
    case Op::Erfc:     return -kTwoOverRootPi * exp(-(x * x)) * g;
    case Op::Erfcx:    return (2 * x * y - kTwoOverRootPi) * g;
    case Op::Erfinv:   return exp(y * y) * (1 / kTwoOverRootPi) * g;
    case Op::Ndtri:    return std::sqrt(2 * kPi) * exp(y * y / 2) * g;
    case Op::Lgamma:   return g * at_x(Op::Digamma);
    case Op::Digamma:  return g * at_x(Op::Trigamma);
    case Op::Trigamma: return g * -2 * apply(Op::Zeta, {3, x});
    case Op::I0:       return g * at_x(Op::I1);
    case Op::ScaledI0: return g * (at_x(Op::ScaledI1) - sign(x) * y);
    case Op::J0:       return g * -at_x(Op::J1);
    case Op::Y0:       return g * -at_x(Op::Y1);
    case Op::Y1:       return g * where(eq(x, 0), HUGE_VAL, at_x(Op::Y0) - y / x);
    case Op::K0:       return g * -at_x(Op::K1);
    case Op::K1:       return g * -(at_x(Op::K0) + y / x);
    // clang-format on
    case Op::J1:
      return bessel_slope([&](Value safe) { return apply(Op::J0, {safe}) - y / safe; });
    case Op::I1:
      return bessel_slope([&](Value safe) { return apply(Op::I0, {safe}) - y / safe; });
    case Op::ScaledI1:
      return bessel_slope(
          [&](Value safe) { return apply(Op::ScaledI0, {safe}) - y * (sign(safe) + 1 / safe); });
    default:
      fail(op, " has no gradient");
  }
}

/// Equal operands share the gradient.
Gradients of_extreme(Value g, Value a, Value b, Value a_loses, Value b_loses) {
  const Value share = where(eq(a, b), g * 0.5, g);
  return {where(a_loses, 0, share), where(b_loses, 0, share)};
}

/// `y = op(a, b)`.
Gradients of_binary(Op op, Value g, Value a, Value b, Value y) {
  switch (op) {
    case Op::Add:
      return {g, g};
    case Op::Sub:
      return {g, -g};
    case Op::Mul:
      return {g * b, g * a};
    case Op::Div:
      return {g / b, -g * (a / b / b)};
    case Op::Fmod:
      return {g, -g * trunc(a / b)};
    case Op::Pow:
      return {where(eq(b, 0), 0, g * (b * pow(a, b - 1))),
              g * where(eq(a, 0) & (b >= 0), 0, y * log(a))};
    case Op::Atan2: {
      const Value square = a * a + b * b;
      const Value scale = where(eq(square, 0), 0, 1 / square);
      return {g * b * scale, g * -a * scale};
    }
    case Op::Hypot:
      return {g * (a / y), g * (b / y)};
    case Op::CopySign:
      return {g * where(eq(a, 0), 0, y / a), g.like(0.0)};
    case Op::Ldexp:
      return {apply(Op::Ldexp, {g, detach(b)}), g * y * std::numbers::ln2};
    case Op::NextAfter:
      return {where(ne(a, b), g, 0), g.like(0.0)};
    case Op::Min:
      return of_extreme(g, a, b, a > b, a < b);
    case Op::Max:
      return of_extreme(g, a, b, (a < b), (a > b));
    case Op::Complex:
      return {real(g), imag(g)};
    case Op::Zeta:
      return {Value(), g * -a * apply(Op::Zeta, {a + 1, b})};
    case Op::GammaP:
    case Op::GammaQ: {
      const Value density = exp((a - 1) * log(b) - b - apply(Op::Lgamma, {a}));
      return {Value(), g * (op == Op::GammaP ? density : -density)};
    }
    default:
      fail(op, " has no gradient");
  }
}

/// The product of the other elements. It is a polynomial in up to two zeros, so that second
/// derivatives are right at zeros too.
Value product_of_others(Value x, const std::vector<int>& axes) {
  const auto over = [&](Op op, Value each) { return broadcast(reduce(op, each, axes), x.shape()); };
  const auto among_others = [&](Value test) {
    const Value own = cast(test, DType::I64);
    return over(Op::Sum, own) - own;
  };
  const Value is_zero = eq(x, 0);
  const Value is_infinite = eq(abs(x), HUGE_VAL);
  const Value other_zeros = among_others(is_zero);
  const Value divisor = where(is_zero, 1, where(is_infinite, sign(x), x));
  const Value zero = where(is_zero, x, 0);
  return over(Op::Prod, divisor) / divisor *
         where(among_others(is_infinite) > 0, x.like(HUGE_VAL), 1) *
         where(eq(other_zeros, 0), 1, where(eq(other_zeros, 1), over(Op::Sum, zero) - zero, 0));
}

Value of_reduction(const ir::Node& node, const Pullback& p) {
  const Value x = p.inputs[0];
  const Shape shape = x.shape();
  const std::vector<int> axes = reduced_axes(*x.graph, node);
  switch (node.op) {
    case Op::Sum:
      return broadcast(p.gradient, shape);
    case Op::Prod:
      return broadcast(p.gradient, shape) * product_of_others(x, axes);
    case Op::Deviation: {
      const Value count = cast(argument(*x.graph, product(shape, axes), DType::I64), x.dtype());
      const Value mean = reduce(Op::Sum, x, axes) / count;
      const Value distance = x - broadcast(mean, shape);
      // The mean of equal elements may be rounded, but they have no distance from it.
      const Value exact = where(broadcast(eq(p.result, 0), shape), 0, distance);
      return broadcast(2 * p.gradient, shape) * with_gradient_of(exact, distance);
    }
    default: {
      const Value hit = cast(eq(x, broadcast(p.result, shape)), x.dtype());
      return broadcast(p.gradient / reduce(Op::Sum, hit, axes), shape) * hit;
    }
  }
}

Value reversed(Value x, int axis) {
  const Shape shape = x.shape();
  std::vector<Size> at = axes_of(shape);
  at[axis] = shape[axis] - 1 - at[axis];
  return reindex(x, shape, at);
}

Gradients of_concat(int axis, const Pullback& p) {
  Gradients pieces;
  Size start;
  for (const Value piece : p.inputs) {
    const Shape shape = piece.shape();
    std::vector<Size> at = axes_of(shape);
    at[axis] = at[axis] + start;
    pieces.push_back(reindex(p.gradient, shape, at));
    start = start + shape[axis];
  }
  return pieces;
}

/// Of a Gather or a Put, whose indices are `data`.
std::vector<ir::Coordinate> coordinates_of(const ir::Node& node, std::span<const Value> data) {
  std::vector<ir::Coordinate> coordinates(node.indices.begin(), node.indices.end());
  auto next = data.begin();
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    if (is_indexed(node, axis)) {
      coordinates[axis] = *next++;
    }
  }
  return coordinates;
}

/// The axis along which a Gather takes one element from each row of `source`, if it does.
std::optional<int> picked_axis(const ir::Node& node, const Shape& source) {
  if (node.operands.size() != 2 || node.shape.size() != source.size()) {
    return std::nullopt;
  }
  const int picked = std::countr_zero(node.indexed_axes());
  Shape rows = source;
  rows[picked] = 1;
  std::vector<Size> own = axes_of(rows);
  own[picked] = node.indices[picked];
  return node.shape == rows && node.indices == own ? std::optional(picked) : std::nullopt;
}

Value of_gather(const ir::Node& node, const Pullback& p) {
  const Shape source = p.inputs[0].shape();
  if (const auto axis = picked_axis(node, source)) {
    const Value position = index_value(*p.gradient.graph, source, axes_of(source)[*axis]);
    return where(eq(position, broadcast(p.inputs[1], source)), broadcast(p.gradient, source), 0);
  }
  return scattered(p.gradient, source, coordinates_of(node, std::span(p.inputs).subspan(1)));
}

/// The inputs are the base, the update, and then the update's source and indices.
Gradients of_scatter(const Pullback& p) {
  const ir::Node put = (*p.gradient.graph)[p.inputs[1].id];
  const std::vector<ir::Coordinate> places = coordinates_of(put, std::span(p.inputs).subspan(3));
  const Value g = p.gradient;
  if (put.op == Op::PutSum) {
    return {g, gather(g, places)};
  }
  if (put.op == Op::Put) {
    return {scatter(Op::Put, g, places, broadcast(g.like(int64_t{0}), put.shape)),
            gather(g, places)};
  }
  return shared_among_ties(g, p.result, p.inputs[0], p.inputs[2], places);
}

}  // namespace

Gradients shared_among_ties(Value gradient, Value result, Value base, Value source,
                            const std::vector<ir::Coordinate>& places) {
  const Value base_hit = cast(eq(base, result), gradient.dtype());
  const Value source_hit = cast(eq(source, gather(result, places)), gradient.dtype());
  const Value share = gradient / scatter(Op::PutSum, base_hit, places, source_hit);
  return {base_hit * share, source_hit * gather(share, places)};
}

std::vector<Id> arguments_of(const ir::Graph& graph, const ir::Node& node) {
  std::vector<Id> arguments(inputs_of(node).begin(), inputs_of(node).end());
  if (node.op == Op::Scatter) {
    std::ranges::copy(graph[node.operands[1]].operands, std::back_inserter(arguments));
  }
  return arguments;
}

Gradients pull_back(const ir::Node& node, const Pullback& pullback) {
  const Value g = pullback.gradient;
  const std::vector<Value>& in = pullback.inputs;
  switch (node.op) {
    case Op::Mark:
      return (*node.rule)(pullback);
    case Op::Library:
      return pull_back_library(node, pullback);
    case Op::Concat:
      return of_concat(node.axis(), pullback);
    case Op::Gather:
      return {of_gather(node, pullback)};
    case Op::Scatter:
      return of_scatter(pullback);
    case Op::CumSum:
      return {reversed(cumsum(reversed(g, node.axis()), node.axis()), node.axis())};
    case Op::Widen:
      // A 16-bit gradient, which rounds only if it is stored.
      return {widen(narrow(g, in[0].dtype()))};
    case Op::Narrow:
    case Op::Cast:
      return {cast(g, compute_type(in[0].dtype()))};
    case Op::Real:
      return {ir::complex(g, 0)};
    case Op::Imag:
      return {ir::complex(0, g)};
    case Op::Fma:
      return {g * in[1], g * in[0], g};
    case Op::Where:
      return {Value(), where(in[0], g, 0), where(in[0], 0, g)};
    default:
      break;
  }
  if (puts(node.op)) {
    return {g};
  }
  if (reduces(node.op)) {
    return {of_reduction(node, pullback)};
  }
  return in.size() == 1 ? Gradients{of_unary(node.op, g, in[0], pullback.result)}
                        : of_binary(node.op, g, in[0], in[1], pullback.result);
}

bool has_rule(const ir::Graph& graph, const ir::Node& node) {
  if (node.op == Op::Zeta || node.op == Op::GammaP || node.op == Op::GammaQ) {
    return !graph.is_active(node.operands[0]);
  }
  if (node.op == Op::NextAfter) {
    return torch_since(2, 16);  // before that, eager's backward raises an error
  }
  static constexpr std::array kWithout{Op::PutProd,  Op::ScaledK0, Op::ScaledK1, Op::Laguerre,
                                       Op::Legendre, Op::Hermite,  Op::Chebyshev};
  return std::ranges::count(kWithout, node.op) == 0;
}

}  // namespace jitfuse::autodiff
