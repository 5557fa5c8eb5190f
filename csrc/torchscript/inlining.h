#pragma once

#include <memory>

namespace torch::jit {
struct Graph;
}

namespace jitfuse::torchscript {

/// A copy of a function's graph with its calls inlined, without the branches that constants rule
/// out. Every operator on tensors stays as it is written.
///
/// TorchScript's optimiser cannot be used for this. It merges equal expressions across `no_grad`
/// and buffers that swap names in a loop, drops a norm whose result is unused but whose statistics
/// move, and takes `x * 1.0` for `x` whatever the dtype.
std::shared_ptr<torch::jit::Graph> inlined(torch::jit::Graph& written);

/// A copy of such a graph in which `with` blocks call their managers' methods as ordinary code.
/// `prim::Enter` and `prim::Exit` stay, to mark where an error must call `__exit__`.
std::shared_ptr<torch::jit::Graph> with_managers_inlined(torch::jit::Graph& graph);

}  // namespace jitfuse::torchscript
