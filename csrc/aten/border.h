#pragma once

#include "ir/builder.h"

namespace jitfuse::aten {

/// Reads a tensor as if it had a border around it, without ever loading from outside it.
///
///   x[i - 1], or 0   =>   where(1 <= i && i < n + 1, x[min(max(i, 1) - 1, n - 1)], 0)
class BorderedRead {
 public:
  /// The result has `shape`. Until `place` says otherwise, each axis of `x` is read at the result's
  /// axis of the same number.
  BorderedRead(Value x, Shape shape);

  /// Reads `axis` at `coordinate`, which is not negative and counts from the start of a border of
  /// `before` elements; a negative constant crops. If it `overruns`, it may be past the end.
  void place(int axis, const Size& coordinate, const Size& before = 0, bool overruns = false);

  /// Where `x` is read: at the element that is nearest.
  const std::vector<Size>& coordinates() const { return coordinates_; }
  Value nearest() const { return reindex(x_, shape_, coordinates_); }
  /// Where it is not the border that is read, unless that is everywhere.
  const std::optional<Value>& inside() const { return inside_; }
  /// In the compute type, with `fill` in the border.
  Value filled(ir::Operand fill) const;
  /// As `nearest`, but what is read for the border passes no gradient.
  Value nearest_inside() const;

 private:
  void restrict_to(Value condition);

  Value x_;
  Shape shape_;
  std::vector<Size> coordinates_;
  std::vector<Size> wanted_;  ///< the coordinates, which may be in the border
  std::optional<Value> inside_;
};

}  // namespace jitfuse::aten
