#pragma once

#include "ir/builder.h"

namespace jitfuse::fusion {

/// `vector` at `coordinates`, which repeat it for each row of `shape`. A reduction of the whole
/// vector that it is computed from, as by a norm, is done again in each row. It then has the domain
/// of a sum along those rows, and needs no kernel of its own:
///
///   x[k] / sum(x * x)   =>   x[n, k] / sum(x[n, k] * x[n, k], 1)
Value repeat_with_norm(Value vector, const Shape& shape, const std::vector<Size>& coordinates);

}  // namespace jitfuse::fusion
