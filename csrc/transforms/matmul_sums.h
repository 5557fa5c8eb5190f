#pragma once

#include "ir/program.h"

namespace jitfuse::transforms {

/// Makes one matmul of a sum of matmuls, such as the gradient of a weight that a loop uses at
/// each step, if copying their operands takes less memory than their results would.
///
///   a1 @ b1 + a2 @ b2   =>   concat(a1, a2) @ concat(b1, b2)
ir::Program merge_matmul_sums(const ir::Program& program, const Guards& guards);

}  // namespace jitfuse::transforms
