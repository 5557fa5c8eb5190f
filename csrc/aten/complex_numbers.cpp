// The operators that take complex numbers. Most need no more than the builder's complex arithmetic.

#include <cmath>
#include <numbers>

#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/complex.h"
#include "support/text.h"

namespace jitfuse::aten {
namespace {

using ir::DType;
using ir::Op;
using ir::Value;

/// For `chosen_axes`, where an overload has no argument that names axes.
constexpr size_t kNoAxes = SIZE_MAX;

Value angle(Value z) {
  if (is_complex(z.dtype())) {
    const Value y = imag(z);
    return apply(Op::Atan2, {y, real(z)});
  }
  return where(is_nan(z), z, where(z < 0, z.like(std::numbers::pi), 0));
}

Traced from_parts(Call& call, bool polar) {
  const Value a = call.in(0, part_type(call.dtype()));
  const Value b = call.in(1, part_type(call.dtype()));
  if (!polar) {
    return call.out(complex(a, b));
  }
  const Value x = a * apply(Op::Cos, {b});
  return call.out(complex(x, a * sin(b)));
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
  return call.out(where(eq(z, 0), 0, z / cast(abs(z), z.dtype())));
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
  return call.out(pow(z, call.checked(1)));
}

Traced power_of_tensor(Call& call) {
  const Value base = call.in(0);
  return call.out(call.equals(0, 1) ? base : pow(base, call.in(1)));
}

/// `math` reduces each part by itself.
Lowering over(size_t axes_at, Value (*math)(Value, const Axes&)) {
  return [=](Call& call) {
    supported_if(is_complex(call.dtype()));
    const Axes axes = chosen_axes(call, axes_at);
    return reduced(call, on_parts(input(call), [&](Value x) { return math(x, axes); }), axes);
  };
}

Traced running_sum(Call& call) {
  supported_if(is_complex(call.dtype()));
  const Axes axes = call.axes(1, call.tensor(0)->rank());
  return call.fresh(axes.empty() ? input(call) : cumsum(input(call), axes[0]));
}

/// The sum along `axis` of the products of the first two arguments.
Traced dot_product(Call& call, bool conjugates, int axis) {
  supported_if(is_floating(part_type(call.dtype())) && !call.shape().empty());
  const Value a = call.in(0);
  return reduced(call, sum((conjugates ? conj(a) : a) * call.in(1), {axis}), {axis});
}

/// The first argument, with parts of the result's precision.
Value complex_input(const Call& call) {
  return cast(call.elements(0), part_type(call.dtype()) == DType::F32 ? DType::C64 : DType::C128);
}

Lowering spread(size_t axes_at, size_t correction_at, bool root) {
  return [=](Call& call) -> Traced {
    const Axes axes = chosen_axes(call, axes_at);
    const Value z = complex_input(call);
    const Value correction =
        call.has(correction_at) ? call.precise(correction_at) : real(z).like(1.0);
    const Value along_real = variance(real(z), axes, correction);
    const Value square = along_real + variance(imag(z), axes, correction);
    TensorRef first = reduced(call, root ? sqrt(square) : square, axes);
    if (call.results() == 1) {
      return first;
    }
    const Value centre = on_parts(z, [&](Value x) { return mean(x, axes); });
    return list_of(std::vector{first, reduced(call, centre, axes)});
  };
}

Traced norm(Call& call, double order, size_t axes_at) {
  const Axes axes = chosen_axes(call, axes_at);
  const Value z = complex_input(call);
  return reduced(call,
                 order == 2 && count(z, axes) != 1 ? sqrt(sum(squared_magnitude(z), axes))
                                                   : vector_norm(abs(z), axes, order),
                 axes);
}

double order_of(const Call& call) { return call.has(1) ? call.real(1) : 2; }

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
  table.complex("pow.Scalar float_power.Scalar", power_of_tensor);

  table.complex(
      "add.Tensor add.Scalar sub.Tensor sub.Scalar rsub.Tensor rsub.Scalar mul.Tensor mul.Scalar "
      "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode neg reciprocal square sqrt rsqrt "
      "pow.Tensor_Tensor float_power.Tensor_Tensor addcmul addcdiv lerp.Scalar lerp.Tensor "
      "nan_to_num exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh "
      "asinh acosh atanh sinc sigmoid");
  table.complex(
      "eq.Tensor eq.Scalar ne.Tensor ne.Scalar isnan isinf isfinite logical_not logical_and "
      "logical_or logical_xor where.self where.ScalarOther where.ScalarSelf where.Scalar "
      "masked_fill.Scalar masked_fill.Tensor");
}

void define_reducing(Table& table) {
  table.complex("sum", over(kNoAxes, sum));
  table.complex("sum.dim_IntList", over(1, sum));
  table.complex("mean", over(kNoAxes, mean));
  table.complex("mean.dim", over(1, mean));
  table.complex("cumsum", running_sum);
  table.define("vdot", table.entries().at("aten::dot").lower);
  table.complex("vdot", [](Call& call) { return dot_product(call, true, 0); });
  table.complex("dot", [](Call& call) { return dot_product(call, false, 0); });
  table.define("linalg_vecdot", [](Call& call) {
    return dot_product(call, true, call.axis(2, static_cast<int>(call.shape().size())));
  });

  table.complex("var var_mean", spread(kNoAxes, 1, false));
  table.complex("std std_mean", spread(kNoAxes, 1, true));
  table.complex("var.dim var.correction var_mean.dim var_mean.correction", spread(1, 2, false));
  table.complex("std.dim std.correction std_mean.dim std_mean.correction", spread(1, 2, true));

  table.complex("norm.Scalar", [](Call& call) { return norm(call, order_of(call), kNoAxes); });
  table.complex("norm.ScalarOpt_dim linalg_vector_norm",
                [](Call& call) { return norm(call, order_of(call), 2); });
  table.complex("frobenius_norm.dim", [](Call& call) { return norm(call, 2, 1); });
  table.complex("linalg_norm", [](Call& call) {
    supported_if(!call.has(1) || chosen_axes(call, 2).size() == 1);
    return norm(call, order_of(call), 2);
  });
  table.complex("linalg_norm.ord_str", [](Call& call) {
    supported_if(call.text(1) == "fro");
    return norm(call, 2, 2);
  });

  table.complex(
      "linalg_vecdot any any.dim any.dims all all.dim all.dims count_nonzero "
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
