#include "aten/elementary.h"

#include <numbers>

#include "ir/complex.h"
#include "support/torch_release.h"

namespace jitfuse::aten {
namespace {

Value clamped(Value x, ir::Operand bound, bool from_below) {
  const Value limit = bound.value.graph != nullptr ? bound.value : x.like(bound.number);
  return with_gradient(
      from_below ? max(x, limit) : min(x, limit), {x, limit}, [from_below](const Pullback& p) {
        const Value more = p.inputs[from_below ? 0 : 1];
        const Value less = p.inputs[from_below ? 1 : 0];
        return Gradients{where(torch_since(2, 16) ? more > less : more >= less, p.gradient, 0),
                         where(more < less, p.gradient, 0)};
      });
}

}  // namespace

Value relu(Value x) {
  return with_gradient(max(x, 0), x,
                       [](Value g, Value /*x*/, Value y) { return where(y <= 0, 0, g); });
}

Value exact_gelu(Value x) {
  const auto twice_below = [](Value z) { return 1 + erf(z * (1 / std::numbers::sqrt2)); };
  return with_gradient(x * 0.5 * twice_below(x), x, [=](Value g, Value x, Value /*y*/) {
    const Value density = exp(-0.5 * x * x) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return g * multiply_add(x, density, 0.5 * twice_below(x));
  });
}

/// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel and so may be approximated.
Value tanh_gelu(Value x, bool is_reduced) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715;
  const Value y = is_reduced
                      ? x / (1 + exp(x * multiply_add(-2 * kScale * kCubic, x * x, -2 * kScale)))
                      : 0.5 * x * (1 + tanh(kScale * multiply_add(kCubic, x * x * x, x)));
  return with_gradient(y, x, [](Value g, Value x, Value /*y*/) {
    const Value gate = sigmoid(x * multiply_add(2 * kScale * kCubic, x * x, 2 * kScale));
    const Value slope = multiply_add(6 * kScale * kCubic, x * x, 2 * kScale);
    return g * multiply_add(x * (gate * (1 - gate)), slope, gate);
  });
}

Value sigmoid(Value x) {
  return with_gradient(1 / (1 + exp(-x)), x,
                       [](Value g, Value /*x*/, Value y) { return g * conj((1 - y) * y); });
}

Value log_sigmoid(Value x) {
  return with_gradient(min(x, 0) - log1p(exp(-abs(x))), x,
                       [](Value g, Value x, Value /*y*/) { return g * sigmoid(-x); });
}

Value clamped_below(Value x, ir::Operand low) { return clamped(x, low, true); }

Value clamped_above(Value x, ir::Operand high) { return clamped(x, high, false); }

Value clamping_bound(Call& call, size_t at) {
  const DType dtype = call.dtype();
  const Value given = call.checked(at);
  if (!torch_since(2, 16) || !is_integer(dtype) || std::holds_alternative<TensorRef>(call[at])) {
    return given;
  }
  const int64_t largest = bytes(dtype) < 8 ? static_cast<int64_t>(info(dtype).largest) : INT64_MAX;
  const int64_t least = info(dtype).category == ir::Category::Unsigned ? 0 : -largest - 1;
  const Value wide = call.in(at, DType::I64);
  return widen(cast(min(max(wide, wide.like(least)), wide.like(largest)), dtype));
}

Value times_logarithm(Value x, Value y, bool adds_one) {
  const Value product = x * (adds_one ? log1p(y) : log(y));
  return with_gradient(
      where(is_nan(y), y, where(eq(x, 0), 0, product)), {x, y}, [adds_one](const Pullback& p) {
        const Value x = p.inputs[0];
        const Value y = p.inputs[1];
        const Value undefined = eq(x, 0) & (y <= (adds_one ? -1 : 0));
        return Gradients{where(undefined, 0, times_logarithm(p.gradient, y, adds_one)),
                         p.gradient * x / (adds_one ? y + 1 : y)};
      });
}

Value as_sum_of_logarithms(Value sum, Value a, Value b, double log_of_base) {
  return with_gradient(sum, {a, b}, [log_of_base](const Pullback& p) {
    const Value gap = p.inputs[0] - p.inputs[1];
    const Value lead = log_of_base == 1 ? gap : gap * log_of_base;
    return Gradients{p.gradient * conj(sigmoid(lead)), p.gradient * conj(sigmoid(-lead))};
  });
}

}  // namespace jitfuse::aten
