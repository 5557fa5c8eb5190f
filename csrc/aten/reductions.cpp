// Sums, products, moments and vector norms over any set of axes.

#include <cmath>

#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/complex.h"

namespace jitfuse::aten {
namespace {

/// For `chosen_axes`, where an overload has no argument that names axes.
constexpr size_t kNoAxes = SIZE_MAX;

Value product(Value x, const Axes& axes) {
  const Value y = reduce(Op::Prod, accumulable(x), axes);
  return is_active(x) && !x.shape().empty() && count(x, axes) == 1 ? remembering(y, {x}) : y;
}

Value nansum(Value x, const Axes& axes) { return total(where(is_nan(x), 0, x), axes); }

Value nanmean(Value x, const Axes& axes) {
  return nansum(x, axes) / cast(total(~is_nan(x), axes), x.dtype());
}

Value logsumexp(Value x, const Axes& axes) {
  const Value top = amax(detach(is_complex(x.dtype()) ? real(x) : x), axes);
  const Value shift = cast(where(eq(abs(top), HUGE_VAL), 0, top), x.dtype());
  const Value y = log(sum(exp(x - broadcast(shift, x.shape())), axes)) + shift;
  return with_gradient(y, x, [](Value g, Value x, Value y) {
    return broadcast(g, x.shape()) * conj(exp(x - broadcast(y, x.shape())));
  });
}

Lowering over(size_t axes_at, Value (*math)(Value, const Axes&)) {
  return [=](Call& call) {
    const Axes axes = chosen_axes(call, axes_at);
    return reduced(call, math(input(call), axes), axes);
  };
}

/// NaN must be left out before a conversion to integers hides it.
Traced sum_of_numbers(Call& call) {
  const Axes axes = chosen_axes(call, 1);
  const Value x = widen(call.elements(0));
  return reduced(call, total(widen(cast(where(is_nan(x), 0, x), call.dtype())), axes), axes);
}

Traced sum_to_size(Call& call) {
  const Shape& sizes = call.tensor(0)->sizes;
  const Shape wanted = call.sizes(1);
  const int leading = static_cast<int>(sizes.size() - wanted.size());
  Axes axes = ir::natural_order(leading);
  for (int axis = leading; axis < std::ssize(sizes); ++axis) {
    if (!call.guards().equal(wanted[axis - leading], sizes[axis])) {
      call.guards().require_equal(wanted[axis - leading], 1);
      axes.push_back(axis);
    }
  }
  if (axes.empty() && !wanted.empty()) {
    return call.same(call.tensor(0));
  }
  return call.fresh(drop(total(input(call), axes), ir::natural_order(leading)));
}

Traced count_nonzero(Call& call) {
  const Axes axes = chosen_axes(call, 1);
  return reduced(call, total(ne(widen(call.elements(0)), 0), axes), axes);
}

/// The sum along `axis` of the products of the first two arguments.
Traced dot_product(Call& call, int axis, bool conjugates) {
  const Value a = call.in(0);
  return reduced(call, total((conjugates ? conj(a) : a) * call.in(1), {axis}), {axis});
}

Traced dot_of_vectors(Call& call, bool conjugates) {
  call.guards().require_equal(call.tensor(0)->sizes[0], call.tensor(1)->sizes[0]);
  return dot_product(call, 0, conjugates);
}

Traced vecdot(Call& call) {
  supported_if(is_floating(part_type(call.dtype())) && !call.shape().empty(),
               "it is one dot product, or of integers");
  return dot_product(call, call.axis(2, static_cast<int>(call.shape().size())), true);
}

Traced running_sum(Call& call) {
  const Axes axes = call.axes(1, call.tensor(0)->rank());
  const Value x = input(call);
  return call.fresh(axes.empty() ? x : cumsum(accumulable(x), axes[0]));
}

/// As `input`, but complex numbers stay complex although the result is real.
Value input_of_norm(const Call& call) {
  const Value x = call.elements(0);
  if (!is_complex(x.dtype())) {
    return input(call);
  }
  return on_parts(x, [&](Value part) { return cast(part, part_type(call.dtype())); });
}

/// Where all elements are equal, the gradient is zero.
Value deviation(Value variance) {
  return with_gradient(sqrt(variance), variance, [](Value g, Value /*x*/, Value y) {
    return where(eq(y, 0), 0, g / (2 * y));
  });
}

/// The variance or its root, and the mean if the operator has a second result. The flag `unbiased`
/// counts as a correction of 0 or 1.
Lowering spread(size_t axes_at, size_t correction_at, bool root) {
  return [=](Call& call) -> Traced {
    const Axes axes = chosen_axes(call, axes_at);
    const Value x = input_of_norm(call);
    const Value square = call.has(correction_at) ? variance(x, axes, call.precise(correction_at))
                                                 : variance(x, axes, 1);
    TensorRef first = reduced(call, root ? deviation(square) : square, axes);
    if (call.results() == 1) {
      return first;
    }
    return list_of(std::vector{first, reduced(call, mean(x, axes), axes)});
  };
}

Traced norm(Call& call, double order, size_t axes_at) {
  const Axes axes = chosen_axes(call, axes_at);
  return reduced(call, vector_norm(input_of_norm(call), axes, order), axes);
}

double order_of(const Call& call) { return call.has(1) ? call.real(1) : 2; }

/// The greatest or least sum of a column, for the orders 1 and -1, or of a row, for infinite ones.
Traced matrix_norm(Call& call) {
  const double order = call.real(1);
  const Axes axes = chosen_axes(call, 2);
  supported_if(std::abs(order) == 1 || std::isinf(order), "this norm needs singular values");
  const int summed = std::isinf(order) ? 1 : 0;
  const Value sums = sum(abs(input_of_norm(call)), {axes[summed]});
  const Axes other{axes[1 - summed]};
  const Op extreme = order > 0 ? Op::Amax : Op::Amin;
  return reduced(call, reduce(count(sums, other) == 0 ? Op::Sum : extreme, sums, other), axes);
}

Traced linalg_norm(Call& call) {
  const bool of_matrix = call.has(1) && chosen_axes(call, 2).size() == 2;
  return of_matrix ? matrix_norm(call) : norm(call, order_of(call), 2);
}

}  // namespace

void define_reductions(Table& table) {
  table.define("sum", over(kNoAxes, total));
  table.define("sum.dim_IntList", over(1, total));
  table.define("nansum", sum_of_numbers);
  table.define("nanmean", over(1, nanmean));
  table.define("sum_to_size", sum_to_size);
  table.define("prod", over(kNoAxes, product));
  table.define("prod.dim_int", over(1, product));
  table.define("mean", over(kNoAxes, mean));
  table.define("mean.dim", over(1, mean));
  table.define("logsumexp special_logsumexp", over(1, logsumexp));
  table.define("count_nonzero count_nonzero.dim_IntList", count_nonzero);
  table.define("dot", [](Call& call) { return dot_of_vectors(call, false); });
  table.define("vdot", [](Call& call) { return dot_of_vectors(call, true); });
  table.define("linalg_vecdot", vecdot);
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
  table.define("linalg_matrix_norm", matrix_norm);
  table.define("linalg_norm.ord_str linalg_matrix_norm.str_ord", [](Call& call) {
    supported_if(call.text(1) == "fro", "this norm needs singular values");
    return norm(call, 2, 2);
  });
  table.complex(
      "sum sum.dim_IntList nansum sum_to_size mean mean.dim nanmean logsumexp special_logsumexp "
      "dot vdot linalg_vecdot cumsum var var.dim var.correction var_mean var_mean.dim "
      "var_mean.correction std std.dim std.correction std_mean std_mean.dim std_mean.correction "
      "norm.Scalar norm.ScalarOpt_dtype norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype "
      "linalg_vector_norm frobenius_norm.dim linalg_norm linalg_norm.ord_str linalg_matrix_norm "
      "linalg_matrix_norm.str_ord");
}

}  // namespace jitfuse::aten
