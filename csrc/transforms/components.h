#pragma once

#include "ir/program.h"

namespace jitfuse::transforms {

/// Whether a contraction has left out zeros, which only `split_components` takes advantage of.
bool skips_zeros(const ir::Program& program);

/// Whether many channels are multiplied by a short vector that they share, as features are by a
/// direction.
bool has_shared_components(const ir::Program& program, const Guards& guards);

/// Makes a value of its own of each component along a short axis, so that one thread can compute
/// them all for its channel, and neighbouring threads have neighbouring channels:
///
///   y[n, c, 3] = a[n, c, 1] * v[n, 1, 3]   =>   y0[n, c] = a * v[:, 0],  y1 = …,  y2 = …
///
/// Components stay apart through views, concatenations, gathers, scatters and sums. What needs the
/// tensor in memory gets an Assembly of them.
ir::Program split_components(const ir::Program& program, const Guards& guards);

}  // namespace jitfuse::transforms
