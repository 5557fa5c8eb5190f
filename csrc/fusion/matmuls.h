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

/// What PyTorch's settings let the libraries do.
struct Libraries {
  Tf32 tf32;
  bool fused_forms = false;  ///< of cuDNN, which ATen never asks to be deterministic

  bool operator==(const Libraries&) const = default;
};

/// Takes from the library the matmuls, convolutions and attention that our kernels compute sooner,
/// with their neighbours fused in. A convolution that stays may get its own from
/// fusion/fused_forms.h. It guards the sizes that it chose by.
///
///   matmul(x[1, k], w, bias)    =>   sum(x * w) + bias
///   matmul(x[64, k], w, bias)   =>   own_matmul(x, w) + bias
///   matmul(x[8, 9999], w)       =>   sum(own_matmul of each part of K)
ir::Program take_small_matmuls(const ir::Program& program, const DeviceProperties& device,
                               const Libraries& libraries, Guards& guards);

}  // namespace jitfuse::fusion
