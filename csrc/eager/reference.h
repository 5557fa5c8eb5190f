#pragma once

#include <ATen/core/Tensor.h>

#include <map>

#include "ir/program.h"

namespace jitfuse {

/// Runs a program with one ATen operator for each node, on the memory at `buffers`. Backward has no
/// interpreter to fall back to, so this takes over if its kernels cannot be built.
///
/// A `trial` is one of a `Recomputation` in judge.h. The result says whether the program has only
/// one outcome, which it has not if a scatter writes an element twice.
bool run_with_aten(const ir::Program& program, std::span<const int64_t> symbols,
                   std::span<void* const> buffers, c10::Device device,
                   std::optional<int> trial = {});

/// The same on tensors of any kind, each of which holds the elements of a buffer along one axis. It
/// writes to none, and gives the value of each store by its buffer.
std::map<int, at::Tensor> evaluate_with_aten(const ir::Program& program,
                                             std::span<const int64_t> symbols,
                                             const std::map<int, at::Tensor>& buffers,
                                             c10::Device device);

/// The memory that `tensor` spans, along one axis. Unless it is plain, it must be dense.
at::Tensor in_memory_order(const at::Tensor& tensor);

/// So many elements at `address`, which it does not own.
at::Tensor tensor_at(void* address, int64_t length, DType dtype, c10::Device device);

}  // namespace jitfuse
