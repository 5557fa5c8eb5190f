// Library steps, as ATen runs them.
#pragma once

#include "eager/tensors.h"
#include "fusion/matmuls.h"
#include "ir/routine.h"

namespace jitfuse {

/// PyTorch's settings that choose among the libraries' kernels. A graph has recorded one choice.
struct LibrarySettings {
  fusion::Tf32 tf32;
  uint64_t others = 0;  ///< a hash

  static LibrarySettings current(c10::Device device);
  bool operator==(const LibrarySettings&) const = default;
};

/// For each result of a routine, whether it is needed.
using Wanted = std::array<bool, 3>;

/// The results by number, in the layout that ATen chooses. Autograd and autocast must be off.
Tensors run_routine(const ir::Routine& routine, const Tensors& operands, const Wanted& wanted);

Tensors attend(const ir::Attention& attention, const Tensors& operands, bool for_backward);
Tensors attend_backward(const ir::Attention& attention, const Tensors& operands);

}  // namespace jitfuse
