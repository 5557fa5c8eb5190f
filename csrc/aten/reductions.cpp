// Sums, products, moments and vector norms over any set of axes.

#include <cmath>

#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

using ir::DType;
using ir::Op;
using ir::Value;

/// For `chosen_axes`, where an overload has no argument that names axes.
constexpr size_t kNoAxes = SIZE_MAX;

/// Integers wrap, so a wider sum has the same low bits. Bools add up to whether any is true.
Value accumulable(Value x) { return is_floating(x.dtype()) ? x : cast(x, DType::I64); }

Value product(Value x, const Axes& axes) { return reduce(Op::Prod, accumulable(x), axes); }

Value total(Value x, const Axes& axes) { return sum(accumulable(x), axes); }

Value nansum(Value x, const Axes& axes) { return total(where(is_nan(x), 0, x), axes); }

Value logsumexp(Value x, const Axes& axes) {
  const Value top = amax(x, axes);
  const Value shift = where(eq(abs(top), HUGE_VAL), 0, top);
  return log(sum(exp(x - broadcast(shift, x.shape())), axes)) + shift;
}

Lowering over(size_t axes_at, Value (*math)(Value, const Axes&)) {
  return [=](Call& call) {
    const Axes axes = chosen_axes(call, axes_at);
    return reduced(call, math(input(call), axes), axes);
  };
}

Traced count_nonzero(Call& call) {
  const Axes axes = chosen_axes(call, 1);
  return reduced(call, total(ne(widen(call.elements(0)), 0), axes), axes);
}

Traced dot_product(Call& call) {
  call.guards().require_equal(call.tensor(0)->sizes[0], call.tensor(1)->sizes[0]);
  return reduced(call, total(call.in(0) * call.in(1), {0}), {0});
}

Traced running_sum(Call& call) {
  const Axes axes = call.axes(1, call.tensor(0)->rank());
  const Value x = input(call);
  return call.fresh(axes.empty() ? x : cumsum(accumulable(x), axes[0]));
}

/// The variance or its root, and the mean if the operator has a second result. The flag `unbiased`
/// counts as a correction of 0 or 1.
Lowering spread(size_t axes_at, size_t correction_at, bool root) {
  return [=](Call& call) -> Traced {
    const Axes axes = chosen_axes(call, axes_at);
    const Value x = input(call);
    const Value square =
        variance(x, axes, call.has(correction_at) ? call.precise(correction_at) : x.like(1.0));
    TensorRef first = reduced(call, root ? sqrt(square) : square, axes);
    if (call.results() == 1) {
      return first;
    }
    return list_of(std::vector{first, reduced(call, mean(x, axes), axes)});
  };
}

Traced norm(Call& call, double order, size_t axes_at) {
  const Axes axes = chosen_axes(call, axes_at);
  return reduced(call, vector_norm(input(call), axes, order), axes);
}

double order_of(const Call& call) { return call.has(1) ? call.real(1) : 2; }

/// With an order and two axes, this is a matrix norm.
Traced linalg_norm(Call& call) {
  supported_if(!call.has(1) || chosen_axes(call, 2).size() == 1);
  return norm(call, order_of(call), 2);
}

}  // namespace

void define_reductions(Table& table) {
  table.define("sum", over(kNoAxes, total));
  table.define("sum.dim_IntList", over(1, total));
  table.define("nansum", [](Call& call) {
    // NaN must be left out before a conversion to integers hides it.
    supported_if(is_floating(call.dtype()) || !is_floating(call.elements(0).dtype()));
    return over(1, nansum)(call);
  });
  table.define("prod", over(kNoAxes, product));
  table.define("prod.dim_int", over(1, product));
  table.define("mean", over(kNoAxes, mean));
  table.define("mean.dim", over(1, mean));
  table.define("logsumexp special_logsumexp", over(1, logsumexp));
  table.define("count_nonzero count_nonzero.dim_IntList", count_nonzero);
  table.define("dot", dot_product);
  table.define("cumsum", running_sum);

  table.define("var var_mean", spread(kNoAxes, 1, false));
  table.define("std std_mean", spread(kNoAxes, 1, true));
  table.define("var.dim var.correction var_mean.dim var_mean.correction", spread(1, 2, false));
  table.define("std.dim std.correction std_mean.dim std_mean.correction", spread(1, 2, true));

  table.define("norm.Scalar norm.ScalarOpt_dtype",
               [](Call& call) { return norm(call, order_of(call), kNoAxes); });
  table.define("norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype linalg_vector_norm",
               [](Call& call) { return norm(call, order_of(call), 2); });
  table.define("frobenius_norm.dim", [](Call& call) { return norm(call, 2, 1); });
  table.define("linalg_norm", linalg_norm);
  table.define("linalg_norm.ord_str", [](Call& call) {
    supported_if(call.text(1) == "fro");
    return norm(call, 2, 2);
  });
}

}  // namespace jitfuse::aten
