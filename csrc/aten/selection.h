#pragma once

// Elements that a mask selects. Their number comes from the host, which has read it from the
// device.

#include "aten/call.h"

namespace jitfuse::aten {

/// For each axis of `mask`, the coordinates of its elements that are not 0, as int64 vectors.
std::vector<Value> nonzero_coordinates(const Call& call, const TensorRef& mask);

}  // namespace jitfuse::aten
