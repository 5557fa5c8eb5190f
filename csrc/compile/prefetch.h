#pragma once

#include "compile/generated.h"

namespace jitfuse::compile {

/// Has a kernel that starts early bring the weights that it reads whole into the L2 cache, while it
/// waits for the kernel in front of it. That is safe even if the other one writes to them.
void prefetch_weights(GeneratedKernel& generated, const Guards& guards);

}  // namespace jitfuse::compile
