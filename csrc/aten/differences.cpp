// Differences of neighbours, and integrals by the trapezoidal rule. Integers wrap in their own
// dtype before anything promotes them, as in ATen.

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// All elements along an axis but the last, and all but the first.
struct Neighbours {
  Value left;
  Value right;
};

Neighbours neighbours(Value x, int axis, Guards& guards) {
  const Size extent = x.shape()[axis];
  const Size gaps = extent == 0 ? extent : guards.extent(extent - 1);
  return {widen(sliced(x, axis, 0, gaps)), widen(sliced(x, axis, 1, gaps))};
}

Value difference(Value x, int axis, Guards& guards) {
  const auto [left, right] = neighbours(x, axis, guards);
  return narrow(x.dtype() == DType::Bool ? right ^ left : right - left, x.dtype());
}

Traced diff(Call& call) {
  constexpr int64_t kHighestOrder = 8;
  const int64_t order = call.integer(1);
  const int axis = call.axis(2, call.tensor(0)->rank());
  std::vector<Value> pieces;
  for (const size_t at : {3, 0, 4}) {
    if (call.has(at)) {
      pieces.push_back(call.elements(at));
    }
  }
  // At order 0, ATen checks what is to be joined and then leaves it out.
  Value x = joined(pieces, axis, call.dtype(), call.guards());
  x = order == 0 ? call.elements(0) : x;
  if (!call.guards().less(order, x.shape()[axis])) {
    return call.fresh(sliced(x, axis, 0, 0));
  }
  supported_if(order <= kHighestOrder, "the order is too high");
  for (int64_t taken = 0; taken < order; ++taken) {
    x = difference(x, axis, call.guards());
  }
  return call.fresh(x);
}

/// The points of the second argument and the heights of the first, in one shape.
std::pair<Value, Value> points_and_heights(Call& call, int axis) {
  const Tensor& y = *call.tensor(0);
  const Tensor& x = *call.tensor(1);
  if (x.rank() == 1) {
    call.guards().require_equal(x.sizes[0], y.sizes[axis]);
    const Value heights = call.elements(y);
    return {along(call.elements(x), axis, heights.shape()), heights};
  }
  // Otherwise ATen may broadcast the slices, where the whole tensors do not.
  const int own_axis = axis - (y.rank() - x.rank());
  supported_if(x.rank() <= y.rank() && own_axis >= 0 &&
                   call.guards().equal(x.sizes[own_axis], y.sizes[axis]),
               "the operands broadcast along the axis");
  const Shape shape = call.shape();
  return {broadcast(call.elements(x), shape), broadcast(call.elements(y), shape)};
}

/// Twice the area of each trapezoid.
Value doubled_areas(Call& call, int axis) {
  if (!std::holds_alternative<TensorRef>(call[1])) {
    const auto [left, right] = neighbours(call.elements(0), axis, call.guards());
    return cast(left + right, compute_type(call.dtype())) * call.precise(1);
  }
  const auto [x, y] = points_and_heights(call, axis);
  const auto [left, right] = neighbours(y, axis, call.guards());
  const Value widths = widen(difference(x, axis, call.guards()));
  const DType common = compute_type(call.promoted());
  return cast(cast(left + right, common) * cast(widths, common), compute_type(call.dtype()));
}

int axis_of_integral(const Call& call) {
  const Tensor& y = *call.tensor(0);
  const int axis = call.axis(2, y.rank());
  supported_if(y.rank() > 0 && y.sizes[axis] != 0, "the axis is empty");
  return axis;
}

Traced trapezoid(Call& call) {
  const int axis = axis_of_integral(call);
  if (std::holds_alternative<TensorRef>(call[1])) {
    return reduced(call, sum(doubled_areas(call, axis), {axis}) * 0.5, {axis});
  }
  const Value y = widen(call.elements(0));
  const Value ends = sliced(y, axis, 0, 1) + sliced(y, axis, y.shape()[axis] - 1, 1);
  const DType computed = compute_type(call.dtype());
  const Value heights = cast(total(y, {axis}), computed) - cast(ends, computed) * 0.5;
  return reduced(call, heights * call.precise(1), {axis});
}

Traced cumulative_trapezoid(Call& call) {
  const int axis = axis_of_integral(call);
  return call.fresh(cumsum(doubled_areas(call, axis), axis) * 0.5);
}

}  // namespace

void define_differences(Table& table) {
  constexpr auto kIntegrals = "trapezoid.x trapezoid.dx trapz.x trapz.dx";
  constexpr auto kRunningIntegrals = "cumulative_trapezoid.x cumulative_trapezoid.dx";
  table.define("diff", diff);
  table.define(kIntegrals, trapezoid);
  table.define(kRunningIntegrals, cumulative_trapezoid);
  for (const char* names : {"diff", kIntegrals, kRunningIntegrals}) {
    table.complex(names);
  }
}

}  // namespace jitfuse::aten
