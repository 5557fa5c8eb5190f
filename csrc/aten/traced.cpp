#include "aten/traced.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace jitfuse::aten {

bool Observed::empty() const { return std::ranges::find(sizes, 0) != sizes.end(); }

std::vector<int> Observed::order() const {
  // Of two axes with one stride, one of size 1 counts as the inner: the other continues it densely.
  std::vector<int> axes = ir::natural_order(sizes.size());
  std::ranges::stable_sort(axes, [&](int a, int b) {
    return std::pair(strides[a], sizes[a] > 1) > std::pair(strides[b], sizes[b] > 1);
  });
  return axes;
}

Real Real::constant(double value) {
  return {value, std::bit_cast<int64_t>(value), std::bit_cast<int64_t>(std::abs(value))};
}

}  // namespace jitfuse::aten
