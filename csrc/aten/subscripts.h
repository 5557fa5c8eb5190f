// Where the operators that take indices find their elements.
#pragma once

#include "aten/call.h"

namespace jitfuse::aten {

/// Some elements of a tensor, arranged in `shape`.
struct Selection {
  Shape shape;
  std::vector<ir::Coordinate> coordinates;
};

/// The elements of an argument. A 0-dim tensor is indexed as if it had one axis.
Value indexable(const Call& call, size_t at);

/// An index that counts from the end if it is negative.
Value wrapped(Value index, const Size& extent);

/// As `gather` and `scatter` select: `index` has the result's shape, which is guarded to fit.
Selection select_elements(const Call& call, const Shape& sizes, int axis, Value index);

/// As `index_select` does: `index` has one axis, which takes the place of `axis`.
Selection select_slices(const Shape& sizes, int axis, Value index);

/// As `x[...]` does, given a list of integer tensors, None, and at most one mask.
Selection select_by_subscripts(const Call& call, const Shape& sizes, const Traced& subscripts);

/// Guards that `value` can be broadcast to `shape`, after it has lost leading axes of size 1.
Value stretched(const Call& call, Value value, const Shape& shape);

}  // namespace jitfuse::aten
