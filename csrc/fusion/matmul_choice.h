// Whether a product is ours or the library's.
#pragma once

#include "ir/builder.h"
#include "schedule/matmul_cost.h"

namespace jitfuse::fusion {

/// What the choice depends on, besides the operands.
struct Setting {
  bool tf32 = false;
  bool has_epilogue = false;  ///< math follows that a kernel of ours would take in
  /// The microseconds that ours, and the library's, take beside the product. They grow with it.
  double own_extra = 0;
  double library_extra = 0;
  bool library_has_epilogue = false;  ///< it would take that math in too
  /// If the copy engine can gather the right operand from an input: what a Matmul says of that.
  struct Windows {
    Value input;
    ir::Convolution convolution;
    int64_t width = 1;
  };
  std::optional<Windows> windows;
};

/// `a @ b` as a Matmul in the compute type, unless the library is modelled to be faster. A long K
/// is split into parts, which a sum adds in a fixed order. An operand whose lines are
/// misaligned may first be copied. It guards the sizes that the choice serves.
std::optional<Value> own_matmul(Value a, Value b, const Setting& setting,
                                const DeviceProperties& device, Guards& guards);

}  // namespace jitfuse::fusion
