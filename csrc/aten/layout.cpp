#include "aten/layout.h"

#include <algorithm>

namespace jitfuse::aten {
namespace {

const Size* find_by_hint(std::span<const Size> candidates, int64_t value, const Guards& guards) {
  const auto found = std::ranges::find_if(
      candidates, [&](const Size& each) { return guards.hint(each) == value; });
  return found != candidates.end() ? &*found : nullptr;
}

std::vector<int> inner_to_outer(const Observed& observed) {
  std::vector<int> order = observed.order();
  std::ranges::reverse(order);
  return order;
}

}  // namespace

void guard_order(const Size& a, const Size& b, Guards& guards) {
  if (guards.hint(a) == guards.hint(b)) {
    guards.equal(a, b);
  } else if (guards.hint(a) < guards.hint(b)) {
    guards.less(a, b);
  } else {
    guards.less(b, a);
  }
}

void describe_given(Tensor& tensor, std::span<const Size> sizes, std::span<const Size> strides,
                    Guards& guards) {
  for (const Size& size : sizes) {
    tensor.sizes.push_back(guards.extent(size));
  }
  tensor.strides.resize(strides.size());
  std::vector<Size> dense{0, 1};
  for (const int axis : inner_to_outer(tensor.observed)) {
    Size& stride = tensor.strides[axis];
    if (const Size* known = find_by_hint(dense, tensor.observed.strides[axis], guards)) {
      stride = *known;
      guards.require_equal(strides[axis], stride);
    } else {
      stride = guards.extent(strides[axis]);
    }
    dense.insert(dense.begin() + 2,
                 tensor.observed.sizes[axis] > 1 ? stride * tensor.sizes[axis] : stride);
  }
}

void guard_layout(const Tensor& tensor, Guards& guards) {
  const auto relate = [&](int inner, int outer) {
    guard_order(tensor.strides[inner], tensor.strides[outer], guards);
    guard_order(tensor.strides[inner] * tensor.sizes[inner], tensor.strides[outer], guards);
    const auto& strides = tensor.observed.strides;
    if (strides[inner] == strides[outer] && strides[inner] != 0) {
      guard_order(tensor.sizes[inner], tensor.sizes[outer], guards);
    }
  };
  int previous = -1;
  int previous_long = -1;  // contiguity passes over axes of size 1
  for (const int axis : inner_to_outer(tensor.observed)) {
    if (previous >= 0) {
      relate(previous, axis);
    }
    previous = axis;
    if (tensor.observed.sizes[axis] > 1) {
      if (previous_long >= 0) {
        relate(previous_long, axis);
      }
      previous_long = axis;
    }
  }
}

bool is_without_overlap(const Shape& sizes, std::span<const Size> strides,
                        std::span<const int> order, Guards& guards) {
  Size last;  // the offset of the last element of the axes so far
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (sizes[*axis] != 1 && !guards.less(last, strides[*axis])) {
      return false;
    }
    last = last + (sizes[*axis] - 1) * strides[*axis];
  }
  return true;
}

std::vector<Size> explain_strides(const Observed& observed, const Shape& sizes,
                                  std::span<const Size> expected,
                                  std::span<const TensorRef> operands, Guards& guards) {
  std::vector<Size> candidates{0, 1};
  for (const TensorRef& operand : operands) {
    candidates.insert(candidates.end(), operand->strides.begin(), operand->strides.end());
  }
  std::vector<Size> strides(sizes.size());
  for (const int axis : inner_to_outer(observed)) {
    const int64_t seen = observed.strides[axis];
    if (!expected.empty() && guards.hint(expected[axis]) == seen) {
      strides[axis] = guards.extent(expected[axis]);
    } else if (const Size* known = find_by_hint(candidates, seen, guards)) {
      strides[axis] = *known;
    } else {
      // No rule is known, so this plan serves only these very sizes.
      for (const Size& size : candidates) {
        guards.pin(size);
      }
      for (const Size& size : sizes) {
        guards.pin(size);
      }
      strides[axis] = seen;
    }
    if (observed.sizes[axis] > 1) {
      candidates.insert(candidates.begin() + 2, strides[axis] * sizes[axis]);
    }
  }
  return strides;
}

}  // namespace jitfuse::aten
