#pragma once

#include "ir/program.h"

namespace jitfuse::transforms {

/// Makes each scatter's sums of floats independent of the order in which their terms arrive. It
/// finds the highest exponent that comes to each place, and adds integers of 32 bits below that, or
/// for float64 two of them.
///
///   top = scatter_amax(exponent(x));  base + scatter_sum(round(x * 2^(31 - top))) * 2^(top - 31)
ir::Program sum_as_integers(const ir::Program& program, Guards& guards);

}  // namespace jitfuse::transforms
