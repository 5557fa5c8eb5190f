#pragma once

// The mathematics that reductions, norms, losses and pooling share. Values are in their compute
// type, and the axes that are reduced stay with size 1.

#include "aten/call.h"

namespace jitfuse::aten {

using Axes = std::vector<int>;

/// The axes from `first` on.
Axes axes_from(int first, Value x);

/// How many elements of `x` go into each result.
Size count(Value x, const Axes& axes);

/// A size as a number of `model`'s dtype.
Value number_like(Value model, const Size& size);

/// `x` without `axes`, which have size 1.
Value drop(Value x, const Axes& axes);

/// `x` with a new axis of size 1.
Value insert_axis(Value x, int axis);

/// `x`, and an error on the device wherever it is not `valid`.
Value asserted(Value valid, Value x);

/// A vector, repeated so that it lies along `axis` of `shape`.
Value along(Value vector, int axis, const Shape& shape);

inline Value sum(Value x, const Axes& axes) { return reduce(Op::Sum, x, axes); }
inline Value amax(Value x, const Axes& axes) { return reduce(Op::Amax, x, axes); }
inline Value amin(Value x, const Axes& axes) { return reduce(Op::Amin, x, axes); }
/// Integers wrap, so a wider sum has the same low bits. Bools add up to whether any is true.
Value accumulable(Value x);
inline Value total(Value x, const Axes& axes) { return sum(accumulable(x), axes); }
Value mean(Value x, const Axes& axes);
/// These two are real, also where `x` is complex.
Value variance(Value x, const Axes& axes, ir::Operand correction = 0);
Value vector_norm(Value x, const Axes& axes, double order);

/// Amax or Amin, whose gradient is shared by the NaNs if there are any.
Value extreme_or_nan(Op op, Value x, const Axes& axes);

/// With a mean of 0 and a variance of 1.
Value standardize(Value x, const Axes& axes, Value epsilon);

Value softmax(Value x, const Axes& axes);
Value log_softmax(Value x, const Axes& axes);

/// The least `position` at which `x` is greatest, where NaN is greater than any number.
/// Positions are int64, and less than `end`.
Value argmax(Value x, const Axes& axes, Value position, const Size& end, Guards& guards);

/// The first argument of `call`, converted to the result's dtype and given in its compute type.
Value input(const Call& call);

/// The axes of the first argument that argument `at` names. None and the empty list name all.
Axes chosen_axes(const Call& call, size_t at);

/// The result of a reduction over `axes`. Whether they stay shows in ATen's result.
TensorRef reduced(Call& call, Value value, const Axes& axes);

}  // namespace jitfuse::aten
