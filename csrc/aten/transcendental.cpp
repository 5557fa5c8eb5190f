// Exponentials, logarithms, trigonometry and the error function.

#include <cmath>
#include <numbers>

#include "aten/table.h"

namespace jitfuse::aten {
namespace {

using ir::Op;
using ir::Value;

/// `log(x + y)` from `log(x)` and `log(y)`. `correction` is given minus their distance.
Value add_logarithms(Value a, Value b, Value (*correction)(Value)) {
  return where(eq(a, b) & eq(abs(a), HUGE_VAL), a, max(a, b) + correction(-abs(a - b)));
}

Value times_logarithm(Value x, Value y, Value logarithm) {
  return where(is_nan(y), y, where(eq(x, 0), 0, x * logarithm));
}

Traced logit(Call& call) {
  Value x = call.in(0);
  if (call.has(1) && call.real(1) >= 0) {
    const Value low = call.precise(1);
    x = where(x < low, low, where(x > 1 - low, 1 - low, x));
  }
  return call.out(log(x / (1 - x)));
}

}  // namespace

void define_transcendental(Table& table) {
  for (const Op op : {Op::Exp,   Op::Exp2,  Op::Expm1,  Op::Log,   Op::Log2,  Op::Log10, Op::Log1p,
                      Op::Sin,   Op::Cos,   Op::Tan,    Op::Asin,  Op::Acos,  Op::Atan,  Op::Sinh,
                      Op::Cosh,  Op::Tanh,  Op::Asinh,  Op::Acosh, Op::Atanh, Op::Erf,   Op::Erfc,
                      Op::Atan2, Op::Hypot, Op::Erfinv, Op::Lgamma}) {
    table.primitive(info(op).name, op);
  }
  table.unary("sinc", [](Value x) {
    const Value angle = x * std::numbers::pi;
    return where(eq(x, 0), 1, sin(angle) / angle);
  });
  table.define("logit", logit);
  table.binary("logaddexp", [](Value a, Value b) {
    return add_logarithms(a, b, [](Value gap) { return log1p(exp(gap)); });
  });
  table.binary("logaddexp2", [](Value a, Value b) {
    return add_logarithms(a, b, [](Value gap) { return log1p(exp2(gap)) * std::numbers::log2e; });
  });
  table.binary("xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other",
               [](Value x, Value y) { return times_logarithm(x, y, log(y)); });
  table.binary("special_xlog1py special_xlog1py.self_scalar special_xlog1py.other_scalar",
               [](Value x, Value y) { return times_logarithm(x, y, log1p(y)); });
}

}  // namespace jitfuse::aten
