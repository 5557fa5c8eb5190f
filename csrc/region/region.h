#pragma once

#include "inspect/verifier.h"

namespace jitfuse {

/// A front end calls this before its first region runs.
void prepare_process();

/// What a front end calls in place of `code`. It replaces the inputs, at the end of the stack, with
/// the results: by a plan where it can find or make one, and else by interpreting.
std::function<void(Stack&, State)> make_region(Bytecode code, RegionSettings settings = {},
                                               Reproducer reproduce = {});

}  // namespace jitfuse
