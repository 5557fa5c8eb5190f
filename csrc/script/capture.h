#pragma once

#include <memory>

namespace torch::jit {
struct Graph;
}

namespace jitfuse::script {

/// Wraps each maximal run of nodes that a region can hold, if it may need a kernel. It looks at no
/// tensor type. Where an `If` or a `Loop` holds something else, it works inside the blocks.
///
///   y = x * 2; z = relu(y); w = mm(z, z)   =>   z = jitfuse::Region(x); w = mm(z, z)
void capture_regions(std::shared_ptr<torch::jit::Graph>& graph);

}  // namespace jitfuse::script
