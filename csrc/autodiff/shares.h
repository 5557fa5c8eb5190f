#pragma once

// The terms of a gradient, and their sum. Those of slices become one concatenation.

#include "ir/guards.h"
#include "ir/indexing.h"

namespace jitfuse::autodiff {

/// A term of a gradient, in its compute type. With an `axis` it covers the positions from `start`
/// on along that axis, and is zero elsewhere.
struct Share {
  Value value;
  int axis = -1;
  Size start;
};

/// The sum of one or more `shares` of a value of this `shape`.
Value total(std::vector<Share> shares, const Shape& shape, Guards& guards);

/// Zeros of `shape`, to which each element of `gradient` is added at its `coordinates`.
Value scattered(Value gradient, const Shape& shape, const std::vector<ir::Coordinate>& coordinates);

}  // namespace jitfuse::autodiff
