// Chains of contractions and sums, which are taken in another order if that skips more zeros:
//
//   einsum(x, einsum(x, einsum(w, u)) + c)   =>   einsum(x, x, w, u) + einsum(x, c)
//
// What is bypassed so is computed only if something else needs it.
#pragma once

#include "aten/contraction.h"

namespace jitfuse::aten {

/// How a tensor was made.
struct Network {
  struct Operand {
    Factor factor;
    TensorRef tensor;  ///< null for a number
    /// The network that has made it, and for each axis of that one's result the label that it has.
    std::shared_ptr<const Network> source;
    Labels source_labels;
  };
  std::vector<Operand> operands;
  Labels result;
  Extents extents;
  bool is_sum = false;         ///< or else a contraction
  double multiplications = 0;  ///< with those of its sources
};

/// The contraction of `factors`, which are the elements of `tensors` in float32 or float64. The
/// call's result remembers it.
Value contract_in_network(Call& call, const Equation& equation, std::span<const Factor> factors,
                          std::span<const TensorRef> tensors, const Extents& extents);

/// Has the call's result remember that it is the `total` of its first two arguments.
void note_sum(Call& call, Value total);

/// The same for the `product` of a tensor from outside and a number, in either order.
void note_scaling(Call& call, Value product, Value a, Value b);

}  // namespace jitfuse::aten
