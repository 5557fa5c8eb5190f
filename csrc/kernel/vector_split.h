#pragma once

// How an index changes from one of a thread's components to the next.

#include "ir/guards.h"

namespace jitfuse::kernel {

/// An index as `base + step`, where only `step` depends on the component.
struct VectorSplit {
  Size base;
  Size step;
  /// `step` at each component; empty unless those are all constants.
  std::vector<int64_t> offsets;
};

/// Takes `component` out of every division that all components pass alike, and guards the
/// divisibility that this needs. `component` is a variable, or 0 if there is only one component.
///
///   (4 * t + component) % n   =>   (4 * t) % n  +  component        if n % 4 == 0
VectorSplit split_vector(const Size& index, const Size& component, Guards& guards);

/// `index` with each division done once for each run of components that it treats alike.
///
///   (8 * t + n * row + c) / 4   =>   (8 * t + n * row) / 4  +  c / 4        if n % 4 == 0
Size share_divisions(const Size& index, const Size& component, Guards& guards);

/// Whether all components of `split` are on the same side of every multiple of `boundary`.
bool stays_together(const VectorSplit& split, const Size& boundary, Guards& guards);

}  // namespace jitfuse::kernel
