#pragma once

namespace torch::jit {
struct Graph;
}

namespace jitfuse::torchscript {

/// Wraps each maximal run of nodes that a region can hold, if it may need a kernel. It looks at no
/// tensor type. Where an `If` or a `Loop` holds something else, it works inside the blocks.
///
///   y = x * 2; z = relu(y); w = sort(z)   =>   z = jitfuse::Region(x); w = sort(z)
void capture_regions(torch::jit::Graph& graph);

/// Raises as TorchScript does if a `strict_fusion` block holds an operator that is in no region,
/// and that PyTorch's own fuser would not have taken either.
void check_strict_fusion(torch::jit::Graph& captured);

/// Throws std::invalid_argument if JITFUSE_EXCLUDE has a name that no operator has.
void check_exclusions();

}  // namespace jitfuse::torchscript
