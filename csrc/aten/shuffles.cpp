// Operators that copy elements to other places or mask them by place, and the cross product.

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// Where the element at `place` of `extent` was before a shift.
Size unshifted(const Size& place, const Size& shift, const Size& extent) {
  return remainder(place + remainder(0 - shift, extent), extent);
}

Traced roll(Call& call) {
  const Axes axes = call.axes(2, call.tensor(0)->rank());
  const Shape shifts = call.sizes(1);
  const Value x = call.elements(0);
  const Shape shape = x.shape();
  if (call.observed().empty()) {
    return call.fresh(x);
  }
  std::vector<Size> at = axes_of(shape);
  if (axes.empty()) {
    const Axes all = axes_from(0, x);
    at = unravel(unshifted(dot(at, dense_strides(shape, all)), shifts[0], product(shape)), shape,
                 all);
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    at[axes[i]] = unshifted(at[axes[i]], shifts[i], shape[axes[i]]);
  }
  return call.fresh(reindex(x, shape, at));
}

Value flipped(Value x, const Axes& axes) {
  const Shape shape = x.shape();
  std::vector<Size> at = axes_of(shape);
  for (const int axis : axes) {
    at[axis] = shape[axis] - 1 - at[axis];
  }
  return reindex(x, shape, at);
}

Traced flip(Call& call, const Axes& axes) { return call.fresh(flipped(call.elements(0), axes)); }

Traced rot90(Call& call) {
  const Axes plane = call.axes(2, call.tensor(0)->rank());
  const int64_t turns = call.guards().pin(remainder(call.size(1), 4));
  if (turns % 2 == 0) {
    return flip(call, turns == 0 ? Axes() : plane);
  }
  const Value x = flipped(call.elements(0), {plane[turns == 1 ? 1 : 0]});
  Shape shape = x.shape();
  std::swap(shape[plane[0]], shape[plane[1]]);
  std::vector<Size> at = axes_of(shape);
  std::swap(at[plane[0]], at[plane[1]]);
  return call.fresh(reindex(x, shape, at));
}

Traced repeat_interleave(Call& call) {
  Value x = call.elements(0);
  supported_if(!call.has(2) || !x.shape().empty(),
               "it repeats along an axis of a tensor without axes");
  x = call.has(2) ? x : flattened(x);
  Shape shape = x.shape();
  const int axis = call.has(2) ? call.axis(2, call.tensor(0)->rank()) : 0;
  const Size times = call.guards().extent(call.size(1));
  shape[axis] = shape[axis] * times;
  if (call.has(3)) {
    call.guards().require_equal(call.size(3), shape[axis]);
  }
  if (is_empty(shape)) {
    return call.fresh(zeros(call.graph(), shape, call.dtype()));
  }
  std::vector<Size> at = axes_of(shape);
  at[axis] = quotient(at[axis], times);
  return call.fresh(reindex(x, shape, at));
}

/// [n, groups * members, ...] => [n, members * groups, ...]
Traced channel_shuffle(Call& call) {
  const TensorRef& source = call.tensor(0);
  const int64_t groups = call.integer(1);
  const int64_t members = call.guards().pin(source->sizes[1]) / groups;
  if (call.returns_view(source)) {  // it is empty
    return call.view(source, source->sizes, source->strides, 0, std::identity());
  }
  const Value x = call.elements(0);
  std::vector<Size> at = axes_of(x.shape());
  at[1] = remainder(at[1], groups) * members + quotient(at[1], groups);
  return call.fresh(reindex(x, x.shape(), at));
}

Traced repeat(Call& call) {
  Shape shape = call.sizes(1);
  const size_t rank = call.tensor(0)->rank();
  if (shape.size() < rank) {
    shape.insert(shape.begin(), rank - shape.size(), 1);
  }
  for (Size& times : shape) {
    times = call.guards().extent(times);
  }
  const Value x = call.elements(0);
  const Shape own = x.shape();
  const size_t added = shape.size() - rank;
  for (size_t axis = 0; axis < rank; ++axis) {
    shape[added + axis] = shape[added + axis] * own[axis];
  }
  if (call.observed().empty()) {
    return call.fresh(x.like(int64_t{0}), shape);
  }
  std::vector<Size> at = axes_of(shape);
  at.erase(at.begin(), at.end() - std::ssize(own));
  for (size_t axis = 0; axis < rank; ++axis) {
    at[axis] = remainder(at[axis], own[axis]);
  }
  return call.fresh(reindex(x, shape, at));
}

Traced triangle(Call& call, bool lower) {
  const Value x = widen(call.elements(0));
  const Shape shape = x.shape();
  const std::vector<Size> at = axes_of(shape);
  const Value row = index_value(call.graph(), shape, at[at.size() - 2]);
  const Value diagonal = index_value(call.graph(), shape, at.back()) - row;
  const Value edge = number_like(diagonal, call.size(1));
  return call.fresh(where(lower ? diagonal <= edge : diagonal >= edge, x, 0));
}

/// [..., c * r * r, h, w] => [..., c, h * r, w * r]
Traced pixel_shuffle(Call& call) {
  const int64_t factor = call.integer(1);
  const size_t c = call.tensor(0)->rank() - 3;
  const int64_t channels = call.guards().pin(call.tensor(0)->sizes[c]);
  const Value x = call.elements(0);
  Shape shape = x.shape();
  shape[c] = channels / (factor * factor);
  shape[c + 1] = shape[c + 1] * factor;
  shape[c + 2] = shape[c + 2] * factor;
  std::vector<Size> at = axes_of(shape);
  for (const size_t axis : {c + 1, c + 2}) {
    at[c] = at[c] * factor + remainder(at[axis], factor);
    at[axis] = quotient(at[axis], factor);
  }
  return call.fresh(reindex(x, shape, at));
}

Traced pixel_unshuffle(Call& call) {
  Guards& guards = call.guards();
  const int64_t factor = call.integer(1);
  const size_t c = call.tensor(0)->rank() - 3;
  Shape shape = guards.resolve(call.tensor(0)->sizes);
  shape[c] = shape[c] * (factor * factor);
  for (const size_t axis : {c + 1, c + 2}) {
    guards.require_equal(remainder(shape[axis], factor), 0);
    shape[axis] = guards.extent(quotient(shape[axis], factor));
  }
  if (call.observed().empty()) {  // on the CPU, ATen then keeps the shape
    const bool keeps = guards.hints(shape) != call.observed().sizes;
    return call.fresh(zeros(call.graph(), keeps ? call.tensor(0)->sizes : shape, call.dtype()));
  }
  std::vector<Size> at = axes_of(shape);
  for (const size_t axis : {c + 2, c + 1}) {
    at[axis] = at[axis] * factor + remainder(at[c], factor);
    at[c] = quotient(at[c], factor);
  }
  return call.fresh(reindex(call.elements(0), shape, at));
}

int first_axis_of_three(Call& call) {
  int axis = 0;
  while (!call.guards().equal(call.tensor(0)->sizes[axis], 3)) {
    ++axis;
  }
  return axis;
}

Traced cross(Call& call) {
  const int axis = call.has(2) ? call.axis(2, call.tensor(0)->rank()) : first_axis_of_three(call);
  for (const size_t at : {0, 1}) {
    call.guards().require_equal(call.tensor(at)->sizes[axis], 3);
  }
  const Shape shape = call.shape();
  Shape slice = shape;
  slice[axis] = 1;
  const auto component = [&](size_t operand, int which) {
    std::vector<Size> at = axes_of(slice);
    at[axis] = which % 3;
    return widen(cast(reindex(broadcast(call.elements(operand), shape), slice, at), call.dtype()));
  };
  std::vector<Value> pieces;
  for (int k = 0; k < 3; ++k) {
    const Value forward = component(0, k + 1) * component(1, k + 2);
    pieces.push_back(narrow(forward - component(0, k + 2) * component(1, k + 1), call.dtype()));
  }
  return call.fresh(concat(pieces, axis, std::identity()));
}

}  // namespace

void define_shuffles(Table& table) {
  table.define("roll", roll);
  table.define("flip", [](Call& call) { return flip(call, call.axes(1, call.tensor(0)->rank())); });
  table.define("flipud", [](Call& call) { return flip(call, {0}); });
  table.define("fliplr", [](Call& call) { return flip(call, {1}); });
  table.define("repeat tile", repeat);
  table.define("tril", [](Call& call) { return triangle(call, true); });
  table.define("triu", [](Call& call) { return triangle(call, false); });
  table.define("pixel_shuffle", pixel_shuffle);
  table.define("pixel_unshuffle", pixel_unshuffle);
  table.define("cross linalg_cross", cross);
  table.define("rot90", rot90);
  table.define("repeat_interleave.self_int", repeat_interleave);
  table.define("channel_shuffle", channel_shuffle);
  table.complex("rot90 repeat_interleave.self_int channel_shuffle");
}

}  // namespace jitfuse::aten
