#pragma once

#include "schedule/schedule.h"

namespace jitfuse::schedule {

/// The program's math with each tensor's iteration domain under it:
///
///   t1 = exp t0 : f32[s0, s1]
///       domain (i0{s0}, i1{s1})
///       merge (i0, i1) -> points{s0 * s1}
///       split points -> [block: blockIdx.x, unroll{1}: unrolled, thread{256}: threadIdx.x, …]
std::string with_iteration_domains(const ir::Program& program, const Schedule& schedule,
                                   const Guards& guards);

}  // namespace jitfuse::schedule
