#pragma once

// Cutting and joining values, for operators that ATen composes of views and `cat`. Any of the
// values may have no elements.

#include "aten/call.h"

namespace jitfuse::aten {

/// All elements along one axis.
inline ir::Value flattened(ir::Value x) { return reshaped(x, {product(x.shape())}); }

/// `length` elements along `axis`, from `start` on.
ir::Value sliced(ir::Value x, int axis, const ir::Size& start, const ir::Size& length);

/// The `pieces` as `dtype`, one after another along `axis`. Their other sizes are guarded equal.
ir::Value joined(const std::vector<ir::Value>& pieces, int axis, ir::DType dtype,
                 ir::Guards& guards);

/// Both in the shape that they broadcast to, with the equalities guarded.
std::pair<ir::Value, ir::Value> broadcast_together(ir::Value a, ir::Value b, ir::Guards& guards);

/// The shape that `torch.atleast_1d`, `2d` or `3d` gives.
ir::Shape at_least(int rank, ir::Shape shape);

}  // namespace jitfuse::aten
