#pragma once

#include "fusion/segmenter.h"

namespace jitfuse::fusion {

/// Segments that need nothing from each other, and share a launch if their schedules allow it.
using Bundle = std::vector<Segment>;

/// Whether it has a matmul of our own. All in its bundle then have.
bool multiplies(const Segment& segment);

/// Puts each small segment into the earliest bundle of small ones that runs after what it needs.
///
///   a = x + 1;  b = max(y, 1);  c = a[0] * b[0]   =>   {a, b}, {c}
std::vector<Bundle> bundle(std::vector<Segment> segments, const DeviceProperties& device,
                           const Guards& guards);

/// Why `later`, which runs right after `earlier`, is not fused with it.
const char* why_apart(const Bundle& earlier, const Bundle& later);

}  // namespace jitfuse::fusion
