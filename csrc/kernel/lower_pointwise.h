#pragma once

#include "kernel/kernel.h"
#include "schedule/pointwise.h"

namespace jitfuse::kernel {

/// Writes the loops that `schedule` describes around the program's math. Accesses are still single
/// elements, and indices still mention the host's symbols.
///
///   b1 = exp(b0)   =>   if block < full blocks:
///                         for tile: for lane: out[i] = exp(in[i])
///                       else if i < points:
///                         out[i] = exp(in[i])
Kernel lower_pointwise(const ir::Program& program, const schedule::Pointwise& schedule,
                       ir::Guards& guards);

}  // namespace jitfuse::kernel
