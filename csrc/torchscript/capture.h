#pragma once

namespace torch::jit {
struct Graph;
}

namespace jitfuse::torchscript {

/// Wraps the graph's nodes in a region, if they may need a kernel. It looks at no tensor type. What
/// can suspend TorchScript's interpreter, as `wait` does, stays outside, between regions.
///
///   y = x * 2; z = wait(future); w = y + z   =>   y = Region(x); z = wait(future); w = Region(y,
///   z)
void capture_regions(torch::jit::Graph& graph);

/// Raises as TorchScript does if a `strict_fusion` block holds an operator that has no lowering,
/// and that PyTorch's own fuser would not have taken either.
void check_strict_fusion(torch::jit::Graph& graph);

}  // namespace jitfuse::torchscript
