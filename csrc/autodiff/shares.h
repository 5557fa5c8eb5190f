#pragma once

// The gradients of views. Reading at coordinates is linear, and its transpose is again a read:
//
//   broadcast  =>  sum          slices  =>  one concatenation          reshape  =>  reshape
//   overlapping windows  =>  a masked read of the windows around each element, summed
//
// Only coordinates that cannot be solved for, such as clamped ones, need a scatter.

#include "ir/guards.h"
#include "ir/indexing.h"

namespace jitfuse::autodiff {

/// A term of a gradient, in its compute type. With an `axis` it covers the positions from `start`
/// on along that axis, and is zero elsewhere.
struct Share {
  ir::Value value;
  int axis = -1;
  ir::Size start;
};

/// What a value of shape `source` gets if it is read at `coordinates`, which are in terms of the
/// axes of `gradient`. With `overruns`, a coordinate may be out of range, which gives nothing; only
/// single axes may then be divided.
Share unindex(ir::Value gradient, const ir::Shape& source, std::vector<ir::Size> coordinates,
              ir::Guards& guards, bool overruns = false);

/// The sum of one or more `shares` of a value of this `shape`.
ir::Value total(std::vector<Share> shares, const ir::Shape& shape, ir::Guards& guards);

/// Zeros of `shape`, to which each element of `gradient` is added at its `coordinates`.
ir::Value scattered(ir::Value gradient, const ir::Shape& shape,
                    const std::vector<ir::Coordinate>& coordinates);

}  // namespace jitfuse::autodiff
