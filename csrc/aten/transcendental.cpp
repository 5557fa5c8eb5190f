// Exponentials, logarithms, trigonometry and the error function.

#include <cmath>
#include <numbers>

#include "aten/elementary.h"
#include "aten/table.h"
#include "ir/complex.h"

namespace jitfuse::aten {
namespace {

/// `log(x + y)` from `log(x)` and `log(y)`. `correction` is given minus their distance.
Value add_logarithms(Value a, Value b, Value (*correction)(Value)) {
  return where(eq(a, b) & eq(abs(a), HUGE_VAL), a, max(a, b) + correction(-abs(a - b)));
}

Value sinc(Value x) {
  const Value angle = x * std::numbers::pi;
  return with_gradient(
      where(eq(x, 0), 1, sin(angle) / angle), x, [](Value g, Value x, Value /*y*/) {
        const Value turn = x * std::numbers::pi;
        return where(eq(x * turn, 0), 0, g * conj((turn * cos(turn) - sin(turn)) / (x * turn)));
      });
}

Traced logit(Call& call) {
  const Value given = call.in(0);
  const bool clamps = call.has(1) && call.real(1) >= 0;
  const Value low = clamps ? call.precise(1) : given.like(0.0);
  const Value x = clamps ? where(given < low, low, where(given > 1 - low, 1 - low, given)) : given;
  return call.out(with_gradient(log(x / (1 - x)), {given, low}, [clamps](const Pullback& p) {
    const Value x = p.inputs[0];
    const Value outside = (x < p.inputs[1]) | (x > 1 - p.inputs[1]);
    return Gradients{where(outside, clamps ? 0 : std::nan(""), p.gradient / (x * (1 - x)))};
  }));
}

}  // namespace

void define_transcendental(Table& table) {
  for (const Op op : {Op::Exp,   Op::Exp2,  Op::Expm1,  Op::Log,   Op::Log2,  Op::Log10, Op::Log1p,
                      Op::Sin,   Op::Cos,   Op::Tan,    Op::Asin,  Op::Acos,  Op::Atan,  Op::Sinh,
                      Op::Cosh,  Op::Tanh,  Op::Asinh,  Op::Acosh, Op::Atanh, Op::Erf,   Op::Erfc,
                      Op::Atan2, Op::Hypot, Op::Erfinv, Op::Lgamma}) {
    table.primitive(info(op).name, op);
  }
  table.unary("sinc", sinc);
  table.define("logit", logit);
  table.binary("logaddexp", [](Value a, Value b) {
    return as_sum_of_logarithms(add_logarithms(a, b, [](Value gap) { return log1p(exp(gap)); }), a,
                                b);
  });
  table.binary("logaddexp2", [](Value a, Value b) {
    const auto correction = [](Value gap) { return log1p(exp2(gap)) * std::numbers::log2e; };
    return as_sum_of_logarithms(add_logarithms(a, b, correction), a, b, std::numbers::ln2);
  });
  table.binary("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other",
               [](Value x, Value y) { return times_logarithm(x, y); });
  table.binary("special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar",
               [](Value x, Value y) { return times_logarithm(x, y, /*adds_one=*/true); });
}

}  // namespace jitfuse::aten
