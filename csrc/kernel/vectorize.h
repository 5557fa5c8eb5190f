#pragma once

#include "ir/program.h"
#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// Moves the global accesses of each loop over lanes out of it, as few and as wide as alignment
/// allows, and guards that alignment. The loads of all tiles are issued before the first is used.
///
///   for lane: y = in[8 * t + 2 * lane] + in[8 * t + 2 * lane + 1]
///     =>
///   a[0..3] = in[8 * t ..];  a[4..7] = in[8 * t + 4 ..]
///   for lane: y = a[2 * lane] + a[2 * lane + 1]
///
/// An access whose lanes are not a fixed distance apart stays in the loop.
Kernel vectorize(Kernel kernel, const std::vector<ir::Buffer>& buffers, ir::Guards& guards);

}  // namespace jitfuse::kernel
