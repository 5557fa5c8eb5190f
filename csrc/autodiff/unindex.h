#pragma once

// The gradients of views. Reading at coordinates is linear, and its transpose is again a read:
//
//   broadcast  =>  sum          slice  =>  a share of a part          reshape  =>  reshape
//   overlapping windows  =>  a masked read of the windows around each element, summed
//
// Only coordinates that cannot be solved for, such as clamped ones, need a scatter.

#include "autodiff/shares.h"

namespace jitfuse::autodiff {

/// What a value of shape `source` gets if it is read at `coordinates`, which are in terms of the
/// axes of `gradient`. With `overruns`, a coordinate may be out of range, which gives nothing; only
/// single axes may then be divided.
Share unindex(Value gradient, const Shape& source, std::vector<Size> coordinates, Guards& guards,
              bool overruns = false);

}  // namespace jitfuse::autodiff
