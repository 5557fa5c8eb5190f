// The order in which the dense operands of one contraction are multiplied.
#pragma once

#include "aten/contraction.h"

namespace jitfuse::aten {

/// The places of two operands, the lower first. Their product takes its place.
using OperandPair = std::pair<int, int>;

/// What the result and all operands but these two have.
Labels labels_beside(const Equation& equation, int first, int second);

Equation after_product(const Equation& equation, int first, int second);

/// From left to right, unless another order takes much less work.
///
///   "ij,jk,k->i"   =>   (1, 2), (0, 1)
std::vector<OperandPair> cheapest_order(const Equation& equation, const Extents& extents,
                                        const Guards& guards);

}  // namespace jitfuse::aten
