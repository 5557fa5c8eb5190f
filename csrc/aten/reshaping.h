#pragma once

// Cutting and joining values, for operators that ATen composes of views and `cat`. Any of the
// values may have no elements.

#include "aten/call.h"

namespace jitfuse::aten {

/// All elements along one axis.
inline Value flattened(Value x) { return reshaped(x, {product(x.shape())}); }

/// `length` elements along `axis`, from `start` on.
Value sliced(Value x, int axis, const Size& start, const Size& length);

/// `x` with its axes in `order`.
Value permuted(Value x, const std::vector<int>& order);

/// The `pieces` as `dtype`, one after another along `axis`. Their other sizes are guarded equal.
Value joined(const std::vector<Value>& pieces, int axis, DType dtype, Guards& guards);

/// Both in the shape that they broadcast to, with the equalities guarded.
std::pair<Value, Value> broadcast_together(Value a, Value b, Guards& guards);

/// The shape that `torch.atleast_1d`, `2d` or `3d` gives.
Shape at_least(int rank, Shape shape);

}  // namespace jitfuse::aten
