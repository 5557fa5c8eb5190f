#pragma once

#include "trace/inputs.h"

namespace jitfuse {

/// Rehearses the code from instruction `start` on, with the values in `frame`, and makes a plan for
/// every call that would go the same way. The frame and what it holds are left as they were.
///
/// The plan ends at the end of the code, before an operator that cannot be lowered for these
/// arguments, or at the test of a loop that is not unrolled. There is no plan if this call raises
/// an error or cannot be rehearsed now.
std::unique_ptr<Plan> trace(const Bytecode& code, int start, const Frame& frame, const Mode& mode,
                            const RegionSettings& settings, Experience& experience);

}  // namespace jitfuse
