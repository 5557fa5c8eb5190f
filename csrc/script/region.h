#pragma once

#include "script/bytecode.h"

namespace jitfuse::script {

/// The operation of a `jitfuse::Region` node whose subgraph is `graph`, with so many inputs.
std::function<void(Stack&)> make_region(const std::shared_ptr<torch::jit::Graph>& graph,
                                        size_t inputs);

}  // namespace jitfuse::script
