// The functions of torch.special that have no other name in torch, and their closest relatives.

#include <cmath>
#include <numbers>

#include "aten/table.h"
#include "support/text.h"

namespace jitfuse::aten {
namespace {

constexpr double kSqrtHalf = std::numbers::sqrt2 / 2;

Value log_ndtr(Value x) {
  const Value t = x * kSqrtHalf;
  const Value left = log(apply(Op::Erfcx, {-t}) * 0.5) - t * t;
  const Value y = where(x < -1, left, log1p(apply(Op::Erfc, {t}) * -0.5));
  return with_gradient(y, x, [](Value g, Value x, Value y) {
    return g * (kSqrtHalf * std::numbers::inv_sqrtpi) * exp(-(y + x * x / 2));
  });
}

Value entropy(Value x) {
  return with_gradient(where(x < 0, -HUGE_VAL, where(eq(x, 0), 0, -x * log(x))), x,
                       [](Value g, Value x, Value /*y*/) { return g * -(1 + log(x)); });
}

Value spherical_bessel_j0(Value x) {
  return where(eq(x, 0), 1, where(eq(abs(x), HUGE_VAL), 0, sin(x) / x));
}

Traced polygamma(Call& call) {
  const int64_t order = call.integer(0);
  const Value x = call.in(1);
  if (order <= 1) {
    return call.out(apply(order == 0 ? Op::Digamma : Op::Trigamma, {x}));
  }
  const auto next = static_cast<double>(order + 1);
  const Value exact =
      (order % 2 == 0 ? -1 : 1) * std::tgamma(next) * apply(Op::Zeta, {next, cast(x, DType::F64)});
  return call.out(cast(exact, x.dtype()));
}

Traced multivariate_lgamma(Call& call) {
  constexpr int64_t kMostTerms = 16;
  supported_if(!call.guards().less(kMostTerms, call.size(1)), "the order is too high");
  const auto terms = static_cast<int>(call.integer(1));
  const Value x = call.in(0);
  Value total = x.like(terms * (terms - 1) * std::log(std::numbers::pi) / 4);
  for (int term = 0; term < terms; ++term) {
    // Rounded as in eager, since that decides which numbers land on a pole.
    total = total + apply(Op::Lgamma, {widen(cast(x - 0.5 * term, call.dtype()))});
  }
  return call.out(total);
}

/// ATen's float64 values are off by up to 1e-6, so exact ones would not equal them.
Lowering single_precision(Op op) {
  return [op](Call& call) {
    supported_if(call.dtype() == DType::F32, "only float32 has a lowering");
    return call.out(apply(op, {call.in(0)}));
  };
}

Traced ldexp(Call& call) {
  const Value x = call.in(0);
  const DType given = call.elements(1).dtype();
  if (is_complex(call.dtype())) {
    supported_if(given == call.dtype(), "the complex operands have different dtypes");
    return call.out(x * exp2(call.in(1)));
  }
  if (is_floating(call.elements(0).dtype()) && !is_floating(given)) {
    constexpr int kBeyondAnyRange = 4096;
    const Value exponent = min(max(call.in(1, DType::I32), -kBeyondAnyRange), kBeyondAnyRange);
    return call.out(apply(Op::Ldexp, {x, cast(exponent, x.dtype())}));
  }
  // The power is a tensor of the exponent's dtype, and may overflow that.
  const DType dtype = is_floating(given) ? given : call.dtype();
  return call.out(x * widen(cast(cast(pow(2.0, call.in(1, dtype)), dtype), call.dtype())));
}

Traced frexp(Call& call) {
  const Value x = call.in(0);
  const Value exponent = where(ne(x, 0) & (abs(x) < HUGE_VAL), apply(Op::Logb, {detach(x)}) + 1, 0);
  const TensorRef mantissa = call.out(apply(Op::Ldexp, {x, -exponent}));
  return list_of(std::vector{mantissa, call.out(exponent)});
}

void polynomial(Table& table, const std::string& name,
                const std::function<Value(Value, Value)>& math) {
  table.binary(str("special_", name, " special_", name, ".x_scalar special_", name, ".n_scalar"),
               math);
}

/// The four kinds differ in their polynomial of degree 1, which is `slope * x + intercept`.
void chebyshev(Table& table, char kind, double slope, double intercept) {
  const auto math = [=](Value x, Value n) {
    return apply(Op::Chebyshev, {x, n, slope * x + intercept});
  };
  polynomial(table, str("chebyshev_polynomial_", kind), math);
  polynomial(table, str("shifted_chebyshev_polynomial_", kind),
             [=](Value x, Value n) { return math(x + x - 1, n); });
}

}  // namespace

void define_special(Table& table) {
  table.primitive("special_erfcx", Op::Erfcx);
  table.unary("special_ndtr", [](Value x) { return (1 + erf(x * kSqrtHalf)) * 0.5; });
  table.unary("special_log_ndtr", log_ndtr);
  table.primitive("special_ndtri", Op::Ndtri);
  table.unary("special_entr", entropy);

  table.primitive("digamma", Op::Digamma);
  table.define("polygamma", polygamma);
  table.define("mvlgamma", multivariate_lgamma);
  table.primitive("special_zeta special_zeta.self_scalar special_zeta.other_scalar", Op::Zeta);
  table.primitive("igamma", Op::GammaP);
  table.primitive("igammac", Op::GammaQ);

  table.primitive("i0 special_modified_bessel_i0", Op::I0);
  table.primitive("special_i1 special_modified_bessel_i1", Op::I1);
  table.primitive("special_i0e", Op::ScaledI0);
  table.primitive("special_i1e", Op::ScaledI1);
  table.primitive("special_modified_bessel_k0", Op::K0);
  table.primitive("special_modified_bessel_k1", Op::K1);
  table.primitive("special_scaled_modified_bessel_k0", Op::ScaledK0);
  table.primitive("special_scaled_modified_bessel_k1", Op::ScaledK1);
  table.define("special_bessel_j0", single_precision(Op::J0));
  table.define("special_bessel_j1", single_precision(Op::J1));
  table.define("special_bessel_y0", single_precision(Op::Y0));
  table.define("special_bessel_y1", single_precision(Op::Y1));
  table.unary("special_spherical_bessel_j0", spherical_bessel_j0);

  chebyshev(table, 't', 1, 0);
  chebyshev(table, 'u', 2, 0);
  chebyshev(table, 'v', 2, -1);
  chebyshev(table, 'w', 2, 1);
  polynomial(table, "hermite_polynomial_h",
             [](Value x, Value n) { return apply(Op::Hermite, {x, n, 2}); });
  polynomial(table, "hermite_polynomial_he",
             [](Value x, Value n) { return apply(Op::Hermite, {x, n, 1}); });
  polynomial(table, "laguerre_polynomial_l",
             [](Value x, Value n) { return apply(Op::Laguerre, {x, n}); });
  polynomial(table, "legendre_polynomial_p",
             [](Value x, Value n) { return apply(Op::Legendre, {x, n}); });

  table.define("ldexp.Tensor", ldexp);
  table.define("frexp.Tensor", frexp);
}

}  // namespace jitfuse::aten
