#pragma once

// From TorchScript's nodes to the bytecode.

#include <torch/csrc/jit/ir/ir.h>

#include "bytecode/bytecode.h"

namespace jitfuse::torchscript {

Bytecode translate(torch::jit::Graph& graph);

/// Such as "aten::add.Tensor".
std::string name_of(const torch::jit::Node* node);

/// The innermost line, of those that called the node, that is not PyTorch's own.
Locator locator_of(const torch::jit::Node* node);

/// The name, role and meaning of what a node calls. It cannot be run.
Operator describe(const torch::jit::Node* node);

/// Whether it opens a `with` block of a class that has this name.
bool enters(const torch::jit::Node* node, std::string_view name);

}  // namespace jitfuse::torchscript
