#pragma once

#include "ir/program.h"

namespace jitfuse::ir {

/// Fails, printing the node, unless its operands precede it and have the number, dtypes and shapes
/// that its primitive asks for, and its indices mention only its own axes.
void verify(const Graph& graph, const Node& node);

/// Fails unless every node is valid, loads and stores agree with their buffers, and no buffer is
/// stored twice or both loaded and stored.
void verify(const Program& program);

}  // namespace jitfuse::ir
