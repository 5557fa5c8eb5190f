#pragma once

#include "ir/program.h"
#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// Moves the global accesses of each vector loop out of it, as few and as wide as alignment
/// allows, and guards that alignment. All unrolled loads are issued before the first is used.
///
///   for component: y = in[8 * t + 2 * component] + in[8 * t + 2 * component + 1]
///     =>
///   a[0..3] = in[8 * t ..];  a[4..7] = in[8 * t + 4 ..]
///   for component: y = a[2 * component] + a[2 * component + 1]
///
/// An access whose components are not a fixed distance apart stays in the loop.
Kernel vectorize(Kernel kernel, const std::vector<ir::Buffer>& buffers, Guards& guards);

}  // namespace jitfuse::kernel
