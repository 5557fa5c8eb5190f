// Rewrites of matrix products, before a program is cut into kernels.
#pragma once

#include "ir/program.h"
#include "support/device.h"

namespace jitfuse::fusion {

/// Where PyTorch's settings let float32 operands be rounded to TF32.
struct Tf32 {
  bool products = false;
  bool convolutions = false;

  bool operator==(const Tf32&) const = default;
};

/// Makes one product of a sum of products, such as the gradient of a weight that a loop uses at
/// each step, if copying their operands takes less memory than their results would.
///
///   a1 @ b1 + a2 @ b2   =>   concat(a1, a2) @ concat(b1, b2)
ir::Program merge_product_sums(const ir::Program& program, const ir::Guards& guards);

/// Takes from the library the products that our kernels compute sooner, with their neighbours
/// fused in. A convolution with a window of one element is a product too. It guards the sizes that
/// it chose by.
///
///   product(x[1, k], w, bias)    =>   sum(x * w) + bias
///   product(x[64, k], w, bias)   =>   contract(x, w) + bias
ir::Program take_small_products(const ir::Program& program, const DeviceProperties& device,
                                Tf32 tf32, ir::Guards& guards);

}  // namespace jitfuse::fusion
