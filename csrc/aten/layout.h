#pragma once

// Strides. ATen chooses them by rules that are observed in the rehearsal rather than written again
// here; these functions turn an observation into expressions, and guard what the rules look at.

#include "aten/traced.h"
#include "ir/guards.h"

namespace jitfuse::aten {

/// Guards whether `a` is less than `b`, equal to it, or greater.
void guard_order(const Size& a, const Size& b, Guards& guards);

/// Fills in the sizes and strides of a tensor from outside, given a symbol for each. A stride that
/// continues an inner axis densely is guarded to do so, and becomes a product of sizes.
void describe_given(Tensor& tensor, std::span<const Size> sizes, std::span<const Size> strides,
                    Guards& guards);

/// Guards the order of the strides and where they are dense, which is all that ATen consults to
/// lay out a result or to choose between a view and a copy.
void guard_layout(const Tensor& tensor, Guards& guards);

/// Whether each element has a place of its own, because each axis steps over all that is inside
/// it. `order` is outermost first.
bool is_without_overlap(const Shape& sizes, std::span<const Size> strides,
                        std::span<const int> order, Guards& guards);

/// An expression for each stride of `observed`: `expected`, if there is one and it agrees, or else
/// a product of sizes or one of the `operands`' strides.
std::vector<Size> explain_strides(const Observed& observed, const Shape& sizes,
                                  std::span<const Size> expected,
                                  std::span<const TensorRef> operands, Guards& guards);

}  // namespace jitfuse::aten
