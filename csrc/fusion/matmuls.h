// Rewrites of matmuls, before a program is divided into kernels.
#pragma once

#include "ir/program.h"
#include "support/device_properties.h"

namespace jitfuse::fusion {

/// Where PyTorch's settings let float32 operands be rounded to TF32.
struct Tf32 {
  bool matmuls = false;
  bool convolutions = false;

  bool operator==(const Tf32&) const = default;
};

/// Makes one matmul of a sum of matmuls, such as the gradient of a weight that a loop uses at
/// each step, if copying their operands takes less memory than their results would.
///
///   a1 @ b1 + a2 @ b2   =>   concat(a1, a2) @ concat(b1, b2)
ir::Program merge_matmul_sums(const ir::Program& program, const Guards& guards);

/// Takes from the library the matmuls that our kernels compute sooner, with their neighbours fused
/// in, and convolutions with a window of one element. It guards the sizes that it chose by.
///
///   matmul(x[1, k], w, bias)    =>   sum(x * w) + bias
///   matmul(x[64, k], w, bias)   =>   own_matmul(x, w) + bias
ir::Program take_small_matmuls(const ir::Program& program, const DeviceProperties& device,
                               Tf32 tf32, Guards& guards);

}  // namespace jitfuse::fusion
