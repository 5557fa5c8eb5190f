// What a convolution multiplies its weight with.
#pragma once

#include "ir/builder.h"
#include "ir/guards.h"

namespace jitfuse::fusion {

/// Whether axis 1 of `x` is innermost in memory, or will be if it is stored.
bool has_channels_last(Value x, const Guards& guards);

/// `x`, or a copy of it for which that holds.
Value with_channels_last(Value x, const Guards& guards);

/// The windows of `x` as a tensor of `shape`, whose first axis is the batch. The axes of a place in
/// the result begin at `result_axis`, and those of one in the window at `window_axis`.
Value windows_of(Value x, const ir::Convolution& convolution, const Shape& shape,
                 const Size& channel, size_t result_axis, size_t window_axis);

/// The weight as [batch, channel, k] and the windows as [batch, k, place], for a `result` of that
/// shape. Channels are innermost in K, so a kernel copies those of `x` as they lie if they are
/// last.
std::pair<Value, Value> as_factors(const ir::Convolution& convolution, Value x, Value weight,
                                   const Shape& result, Guards& guards);

}  // namespace jitfuse::fusion
