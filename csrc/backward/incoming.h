#pragma once

#include "eager/tensors.h"

namespace jitfuse {

/// Calls `backward` with gradients that kernels can read, if they can be had. Sparse ones become
/// dense, lazy signs and zeros are written out, and a batch from `vmap` or `is_grads_batched` is
/// taken one by one. Its second argument says that it will not be called again.
Tensors with_plain_gradients(Tensors gradients,
                             const std::function<Tensors(Tensors, bool)>& backward);

}  // namespace jitfuse
