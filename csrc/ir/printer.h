#pragma once

#include "ir/program.h"

namespace jitfuse::ir {

/// None of these assumes that what it prints is valid.
std::ostream& operator<<(std::ostream& out, const Node& node);
std::ostream& operator<<(std::ostream& out, const Store& store);

/// Prints what the stores need:
///
///   Inputs:
///     b0 : f32[s0]
///   Outputs:
///     b1 = t1 in order (0)
///   %kernel_math {
///     t0 = load b0 [i0] : f32[s0]
///     t1 = exp t0 : f32[s0]
///   }
std::ostream& operator<<(std::ostream& out, const Program& program);

}  // namespace jitfuse::ir
