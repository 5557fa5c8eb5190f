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
  BorderedRead(ir::Value x, ir::Shape shape);

  /// Reads `axis` at `coordinate`, which is not negative and counts from the start of a border of
  /// `before` elements; a negative `before` crops. If it `overruns`, it may be past the end.
  void place(int axis, const ir::Size& coordinate, int64_t before = 0, bool overruns = false);

  /// Where `x` is read: at the element that is nearest.
  const std::vector<ir::Size>& coordinates() const { return coordinates_; }
  ir::Value nearest() const { return reindex(x_, shape_, coordinates_); }
  /// Where it is not the border that is read, unless that is everywhere.
  const std::optional<ir::Value>& inside() const { return inside_; }
  /// In the compute type, with `fill` in the border.
  ir::Value filled(ir::Operand fill) const;
  /// As `nearest`, but what is read for the border passes no gradient.
  ir::Value nearest_inside() const;

 private:
  void restrict_to(ir::Value condition);

  ir::Value x_;
  ir::Shape shape_;
  std::vector<ir::Size> coordinates_;
  std::vector<ir::Size> wanted_;  ///< the coordinates, which may be in the border
  std::optional<ir::Value> inside_;
};

}  // namespace jitfuse::aten
