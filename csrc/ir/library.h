// Builds library steps and their gradients. Operands have the dtype that ATen is to compute in.
#pragma once

#include "ir/marks.h"

namespace jitfuse::ir {

/// Result number `which` of a routine. Results of the same call share one step.
Value library_result(LibraryResult result, int which, const std::vector<Value>& operands,
                     const Shape& shape, DType dtype);

inline bool is_matmul(const Node& node) {
  return node.op == Op::Library && std::holds_alternative<Matmul>(node.library->routine.kind);
}

/// Whether two nodes are results of one step.
bool is_same_call(const Node& a, const Node& b);

/// `x` with its last two axes swapped.
Value transposed(Value x);

/// a[..., m, k] times b[..., k, n], whose other axes are the same. Only matrices take a `bias`.
Value matmul(Value a, Value b, Value bias = {});

/// As `pull_back` in autodiff/rules.h, for a matmul or a convolution. The gradient of a matmul's
/// operand is a matmul, and those of a convolution and of its backward are each other.
Gradients pull_back_library(const Node& node, const Pullback& pullback);

/// The multiply-adds of all the matmuls of our own in a graph.
Size multiplications(const Graph& graph);

/// The multiply-adds of a step, roughly.
Size multiplications(const Graph& graph, const Node& node);

}  // namespace jitfuse::ir
