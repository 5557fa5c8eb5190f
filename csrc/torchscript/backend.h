#pragma once

// The switch. This header needs nothing of PyTorch's.

#include "support/settings.h"

namespace jitfuse::torchscript {

/// From now on, a function of TorchScript's that is first called while jitfuse is on runs a graph
/// with regions, in place of the one that its executor would have optimised.
void intercept_calls();

void set_state(State state);
State state();

/// As the environment says, which may be not at all. `emulate` wins over JITFUSE_EMULATE.
void enable(std::optional<bool> emulate);

/// Throws std::invalid_argument if `exclude` has a name that no operator has. TorchScript knows the
/// dispatcher's operators, and some more.
void check_exclusions(const Settings& settings);

}  // namespace jitfuse::torchscript
