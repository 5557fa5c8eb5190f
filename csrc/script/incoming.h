#pragma once

#include <ATen/core/Tensor.h>

namespace jitfuse::script {

using Tensors = std::vector<at::Tensor>;

/// Calls `backward` with gradients that kernels can read. Sparse ones become dense, lazy signs and
/// zeros are written out, and a batch from `vmap` or `is_grads_batched` is taken one by one.
Tensors with_plain_gradients(Tensors gradients, const std::function<Tensors(Tensors)>& backward);

}  // namespace jitfuse::script
