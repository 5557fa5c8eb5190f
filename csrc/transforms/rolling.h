#pragma once

#include "ir/program.h"
#include "schedule/history.h"
#include "support/device_properties.h"

namespace jitfuse::transforms {

/// Makes recurrences, where their weights gain by staying on the chip. One comes of a library step
/// that can be written as such, or of an unrolled loop whose matmuls with one weight need each
/// other. It fixes their widths.
///
///   h1 = tanh(x[0] + h0 @ w);  h2 = tanh(x[1] + h1 @ w);  …   =>   hs = recurrence(h0, x, w)
ir::Program roll_recurrences(const ir::Program& program, const DeviceProperties& device,
                             const schedule::History& history, Guards& guards);

}  // namespace jitfuse::transforms
