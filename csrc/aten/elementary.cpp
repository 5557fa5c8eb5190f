#include "aten/elementary.h"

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
