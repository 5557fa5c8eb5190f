#pragma once

#include "ir/program.h"

namespace jitfuse::transforms {

/// Where many components are added at one index that repeats often, sorts the updates by that index
/// on the device. A thread then adds up a run of them before it goes to memory. Scatters with the
/// same index share the sort, which counts:
///
///   ends = cumsum(count(index));  order[--ends[index[e]]] = e
ir::Program sort_scatters(const ir::Program& program, Guards& guards);

}  // namespace jitfuse::transforms
