#pragma once

namespace jitfuse::script {

/// From now on, a function of TorchScript's that is first called while jitfuse is on runs a graph
/// with regions, in place of the one that its executor would have optimised.
void intercept_calls();

}  // namespace jitfuse::script
