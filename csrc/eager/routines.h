// Library steps, as ATen runs them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "eager/tensors.h"
#include "fusion/matmuls.h"
#include "ir/routine.h"
#include "support/bit_set.h"

namespace jitfuse {

struct ir::BoxedCall {
  c10::OperatorHandle handle;
  Stack arguments;  ///< whose tensors are only placeholders
  std::optional<ir::SizeArgument> size;
  /// How eager lays out each operand's axes, on which the operator may count.
  std::vector<std::vector<int>> orders;
};

/// `values` with each tensor that is among them or in their lists replaced, in order.
Stack with_tensors(Stack values, const std::function<at::Tensor()>& next);

/// PyTorch's settings that choose among the libraries' kernels. A graph has recorded one choice.
struct LibrarySettings {
  fusion::Libraries allowed;
  uint64_t others = 0;  ///< a hash

  static LibrarySettings current(c10::Device device);
  bool operator==(const LibrarySettings&) const = default;
};

/// The results of a routine that are needed.
using Wanted = BitSet;

/// The results by number, in the layout that ATen chooses. Autograd and autocast must be off.
/// `sizes` are those of the first that is wanted.
Tensors run_routine(const ir::Routine& routine, const Tensors& operands, const Wanted& wanted,
                    c10::IntArrayRef sizes = {});

Tensors attend(const ir::Attention& attention, const Tensors& operands, bool for_backward);
Tensors attend_backward(const ir::Attention& attention, const Tensors& operands);

}  // namespace jitfuse
