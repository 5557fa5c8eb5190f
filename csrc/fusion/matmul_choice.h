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
};

/// `a @ b` as a Matmul in the compute type, unless the library is modelled to be faster. A long K
/// is split into parts, which a sum adds in a fixed order. It guards the sizes that the choice
/// serves.
std::optional<Value> own_matmul(Value a, Value b, const Setting& setting,
                                const DeviceProperties& device, Guards& guards);

}  // namespace jitfuse::fusion
