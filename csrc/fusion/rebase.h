#pragma once

#include "fusion/segmenter.h"

namespace jitfuse::fusion {

/// Moves the start of each buffer to the first element that the segment uses, so that the steps of
/// an unrolled loop become one kernel with different pointers.
///
///   b0[7 * n + i]   =>   b0[i], starting at 7 * n
Segment rebase(Segment segment, const Guards& guards);

}  // namespace jitfuse::fusion
