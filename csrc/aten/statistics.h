#pragma once

// The mathematics that reductions, norms, losses and pooling share. Values are in their compute
// type, and the axes that are reduced stay with size 1.

#include "aten/call.h"

namespace jitfuse::aten {

using Axes = std::vector<int>;

/// The axes from `first` on.
Axes axes_from(int first, ir::Value x);

/// How many elements of `x` go into each result.
ir::Size count(ir::Value x, const Axes& axes);

/// A size as a number of `model`'s dtype.
ir::Value number_like(ir::Value model, const ir::Size& size);

/// `x` without `axes`, which have size 1.
ir::Value drop(ir::Value x, const Axes& axes);

/// `x` with a new axis of size 1.
ir::Value insert_axis(ir::Value x, int axis);

/// `x`, and an error on the device wherever it is not `valid`.
ir::Value asserted(ir::Value valid, ir::Value x);

/// A vector, repeated so that it lies along `axis` of `shape`.
ir::Value along(ir::Value vector, int axis, const ir::Shape& shape);

inline ir::Value sum(ir::Value x, const Axes& axes) { return reduce(ir::Op::Sum, x, axes); }
inline ir::Value amax(ir::Value x, const Axes& axes) { return reduce(ir::Op::Amax, x, axes); }
inline ir::Value amin(ir::Value x, const Axes& axes) { return reduce(ir::Op::Amin, x, axes); }
/// Integers wrap, so a wider sum has the same low bits. Bools add up to whether any is true.
ir::Value accumulable(ir::Value x);
inline ir::Value total(ir::Value x, const Axes& axes) { return sum(accumulable(x), axes); }
ir::Value mean(ir::Value x, const Axes& axes);
/// These two are real, also where `x` is complex.
ir::Value variance(ir::Value x, const Axes& axes, ir::Operand correction = 0);
ir::Value vector_norm(ir::Value x, const Axes& axes, double order);

/// Amax or Amin, whose gradient is shared by the NaNs if there are any.
ir::Value extreme_or_nan(ir::Op op, ir::Value x, const Axes& axes);

ir::Value softmax(ir::Value x, const Axes& axes);
ir::Value log_softmax(ir::Value x, const Axes& axes);

/// The least `position` at which `x` is greatest, where NaN is greater than any number.
/// Positions are int64, and less than `end`.
ir::Value argmax(ir::Value x, const Axes& axes, ir::Value position, const ir::Size& end,
                 ir::Guards& guards);

/// The first argument of `call`, converted to the result's dtype and given in its compute type.
ir::Value input(const Call& call);

/// The axes of the first argument that argument `at` names. None and the empty list name all.
Axes chosen_axes(const Call& call, size_t at);

/// The result of a reduction over `axes`. Whether they stay shows in ATen's result.
TensorRef reduced(Call& call, ir::Value value, const Axes& axes);

}  // namespace jitfuse::aten
