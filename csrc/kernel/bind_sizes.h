#pragma once

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// Makes a parameter of each product that the host can compute, and names each division once.
/// A run-time divisor becomes a parameter that divides by multiplying.
///
///   in[s0 * s1 * (i / s2)]   =>   quotient = i / divisor;  in[size * quotient]
Kernel bind_sizes(Kernel kernel);

}  // namespace jitfuse::kernel
