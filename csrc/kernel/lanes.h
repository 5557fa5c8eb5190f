#pragma once

// How an index changes from one of a thread's lanes to the next.

#include "ir/guards.h"

namespace jitfuse::kernel {

/// An index as `base + step`, where only `step` depends on the lane.
struct LaneSplit {
  ir::Size base;
  ir::Size step;
  /// `step` at each lane; empty unless those are all constants.
  std::vector<int64_t> offsets;
};

/// Takes `lane` out of every division that all lanes pass alike, and guards the divisibility that
/// this needs. `lane` is a variable, or 0 if there is only one lane.
///
///   (4 * t + lane) % n   =>   (4 * t) % n  +  lane        if n % 4 == 0
LaneSplit split_lanes(const ir::Size& index, const ir::Size& lane, ir::Guards& guards);

/// `index` with each division done once for each run of lanes that it treats alike.
///
///   (8 * t + n * row + lane) / 4   =>   (8 * t + n * row) / 4  +  lane / 4        if n % 4 == 0
ir::Size share_divisions(const ir::Size& index, const ir::Size& lane, ir::Guards& guards);

/// Whether all lanes of `split` are on the same side of every multiple of `boundary`.
bool stays_together(const LaneSplit& split, const ir::Size& boundary, ir::Guards& guards);

}  // namespace jitfuse::kernel
