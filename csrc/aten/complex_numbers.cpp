// The operators that take complex numbers. Most need no more than the builder's complex arithmetic.

#include <cmath>
#include <numbers>

#include "aten/elementary.h"
#include "aten/table.h"
#include "ir/complex.h"

namespace jitfuse::aten {
namespace {

Value angle(Value z) {
  if (is_complex(z.dtype())) {
    const Value y = imag(z);
    return apply(Op::Atan2, {y, real(z)});
  }
  return where(is_nan(z), detach(z), where(z < 0, z.like(std::numbers::pi), 0));
}

Traced from_parts(Call& call, bool polar) {
  const Value a = call.in(0, part_type(call.dtype()));
  const Value b = call.in(1, part_type(call.dtype()));
  if (!polar) {
    return call.out(complex(a, b));
  }
  const Value x = a * cos(b);
  // Eager takes the direction from the result: it turns with a length's sign, and 0 has none.
  return call.out(with_gradient(complex(x, a * sin(b)), {a, b}, [](const ir::Pullback& p) {
    const Value turned = conj(p.gradient) * p.result;
    const Value is_zero = eq(p.inputs[0], 0);
    return ir::Gradients{where(is_zero, 0, real(turned) / where(is_zero, 1, abs(p.result))),
                         -imag(turned)};
  }));
}

Traced conj_physical(Call& call) {
  const TensorRef& source = call.tensor(0);
  return call.returns_self(source) ? call.same(source) : call.out(conj(call.in(0)));
}

Traced is_real(Call& call) {
  const Value z = call.elements(0);
  return call.out(is_complex(z.dtype()) ? eq(imag(z), 0)
                                        : constant(call.graph(), int64_t{1}, DType::Bool));
}

Traced direction(Call& call) {
  const Value z = call.in(0);
  return call.out(where(eq(z, 0), 0, z / cast(where(eq(z, 0), 1, abs(z)), z.dtype())));
}

/// An error in `exponent * log(base)` is an error in the result's angle, so that takes float64.
Value power(Value base, Value exponent) {
  const Value wide = cast(base, DType::C128);
  return cast(pow(wide, cast(exponent, DType::C128)), base.dtype());
}

/// ATen's formulas for some exponents give a number where `exp(y * log(z))` gives none.
Traced power_of_scalar(Call& call) {
  const Value z = call.in(0);
  if (call.equals(1, 0) || call.equals(1, 1)) {
    return call.out(call.equals(1, 0) ? z.like(1.0) : z);
  }
  if (call.equals(1, 2) || call.equals(1, 3)) {
    return call.out(call.equals(1, 2) ? z * z : z * z * z);
  }
  if (call.equals(1, 0.5) || call.equals(1, -0.5)) {
    return call.out(call.equals(1, 0.5) ? sqrt(z) : rsqrt(z));
  }
  if (call.equals(1, -1) || call.equals(1, -2)) {
    return call.out(1 / (call.equals(1, -1) ? z : z * z));
  }
  return call.out(power(z, call.checked(1)));
}

Traced power_of_tensor(Call& call) {
  const Value base = call.in(0);
  return call.out(call.equals(0, 1) ? base : power(base, call.in(1)));
}

/// The operand with the greater real part is taken out, so that the exponential cannot overflow.
Traced logaddexp(Call& call) {
  const Value a = call.in(0);
  const Value b = call.in(1);
  const Value swaps = real(a) < real(b);
  const Value high = where(swaps, b, a);
  const Value low = where(swaps, a, b);
  const Value infinite = where(real(low) < 0, low, log1p(exp(low) + exp(high) - 1));
  const Value are_infinite = eq(real(a), real(b)) & eq(abs(real(a)), HUGE_VAL);
  return call.out(
      as_sum_of_logarithms(where(are_infinite, infinite, log1p(exp(low - high)) + high), a, b));
}

void define_pointwise(Table& table) {
  table.define("complex", [](Call& call) { return from_parts(call, false); });
  table.define("polar", [](Call& call) { return from_parts(call, true); });
  table.define("conj_physical _conj_physical", conj_physical);
  table.define("isreal", is_real);
  table.unary("angle", angle);
  table.complex("complex polar conj_physical _conj_physical isreal");

  table.complex("angle", [](Call& call) { return call.out(angle(call.elements(0))); });
  table.complex("abs prim::abs", [](Call& call) { return call.out(abs(call.elements(0))); });
  table.complex("sgn", direction);
  table.complex("pow.Tensor_Scalar float_power.Tensor_Scalar", power_of_scalar);
  table.complex("pow.Scalar float_power.Scalar pow.Tensor_Tensor float_power.Tensor_Tensor",
                power_of_tensor);
  table.complex("logaddexp", logaddexp);

  table.complex(
      "add.Tensor add.Scalar sub.Tensor sub.Scalar rsub.Tensor rsub.Scalar mul.Tensor mul.Scalar "
      "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode neg reciprocal square sqrt rsqrt "
      "ldexp.Tensor addcmul addcdiv lerp.Scalar lerp.Tensor "
      "nan_to_num exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
      "asinh acosh atanh sinc sigmoid");
  table.complex(
      "eq.Tensor eq.Scalar ne.Tensor ne.Scalar isnan isinf isfinite logical_not logical_and "
      "logical_or logical_xor where.self where.ScalarOther where.ScalarSelf where.Scalar "
      "masked_fill.Scalar masked_fill.Tensor");
}

void define_reducing(Table& table) {
  table.complex(
      "any any.dim any.dims all all.dim all.dims count_nonzero "
      "count_nonzero.dim_IntList matmul mm bmm mv outer addmm baddbmm addbmm addmv addr linear "
      "tensordot inner kron einsum cross linalg_cross");
}

void define_moving(Table& table) {
  table.complex(
      "to.dtype to.device to.other to.dtype_layout to.prim_Device to.prim_dtype to.prim_other "
      "_to_copy type_as contiguous clone positive _autocast_to_reduced_precision "
      "_autocast_to_full_precision cat stack");
  table.complex(
      "zeros zeros_like new_zeros ones ones_like new_ones full full_like new_full "
      "empty.memory_format empty_like new_empty fill.Scalar scalar_tensor eye eye.m");
  table.complex(
      "roll flip flipud fliplr repeat tile tril triu pixel_shuffle pixel_unshuffle pad "
      "constant_pad_nd replication_pad1d replication_pad2d replication_pad3d reflection_pad1d "
      "reflection_pad2d reflection_pad3d _pad_circular");
}

}  // namespace

void define_complex_numbers(Table& table) {
  define_pointwise(table);
  define_reducing(table);
  define_moving(table);
}

}  // namespace jitfuse::aten
