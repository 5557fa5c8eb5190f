#include "fusion/windows.h"

#include <algorithm>

#include "fusion/library_layouts.h"
#include "ir/simplify.h"

namespace jitfuse::fusion {
namespace {

/// `place` and `offset` have coordinates of the result and of the window, in the axes of `shape`.
Value read_windows(Value x, const ir::Convolution& convolution, const Shape& shape,
                   const Size& channel, std::span<const Size> place, std::span<const Size> offset) {
  std::vector<Size> at{axes_of(shape)[0], channel};
  std::vector<Value> inside;
  for (size_t axis = 0; axis < convolution.stride.size(); ++axis) {
    const Size padded =
        place[axis] * convolution.stride[axis] + offset[axis] * convolution.dilation[axis];
    const int64_t padding = convolution.padding[axis];
    const Size extent = x.shape()[axis + 2];
    at.push_back(padding == 0 ? padded : minimum(padded - minimum(padded, padding), extent - 1));
    if (padding > 0) {
      inside.push_back(eq(index_value(*x.graph, shape, at.back() + padding),
                          index_value(*x.graph, shape, padded)));
    }
  }
  Value windows = reindex(x, shape, at);
  for (const Value each : inside) {
    windows = narrow(where(each, widen(windows), 0), x.dtype());
  }
  return windows;
}

std::vector<int> channels_last(size_t rank) {
  std::vector<int> order = ir::natural_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

}  // namespace

bool has_channels_last(Value x, const Guards& guards) {
  const ir::Node& node = (*x.graph)[x.id];
  if (node.op == Op::Load) {
    const auto layout = ir::strided(node.indices[0], node.shape);
    return layout && guards.hint(layout->strides[1]) == 1;
  }
  return node.op != Op::Reindex && preferred_order(node) == channels_last(node.shape.size());
}

Value with_channels_last(Value x, const Guards& guards) {
  return has_channels_last(x, guards) ? x : stored_in(x, channels_last(x.shape().size()));
}

Value windows_of(Value x, const ir::Convolution& convolution, const Shape& shape,
                 const Size& channel, size_t result_axis, size_t window_axis) {
  const std::vector<Size> axes = axes_of(shape);
  return read_windows(x, convolution, shape, channel, std::span(axes).subspan(result_axis),
                      std::span(axes).subspan(window_axis));
}

std::pair<Value, Value> as_factors(const ir::Convolution& convolution, Value x, Value weight,
                                   const Shape& result, Guards& guards) {
  Shape window = weight.shape();
  std::ranges::for_each(window.begin() + 1, window.end(),
                        [&](Size& each) { each = guards.pin(each); });
  const std::vector<int> order = channels_last(window.size());
  const std::span inner = std::span(order).subspan(1);
  const Size k = product(window, inner);

  const Shape left{result[0], window[0], k};
  std::vector<Size> at = unravel(axes_of(left)[2], window, inner);
  at[0] = axes_of(left)[1];
  const Value matrix = reindex(with_channels_last(weight, guards), left, at);

  const std::span places = inner.first(inner.size() - 1);
  const Shape right{result[0], k, product(result, places)};
  const std::vector<Size> offset = unravel(axes_of(right)[1], window, inner);
  const std::vector<Size> place = unravel(axes_of(right)[2], result, places);
  return {matrix, read_windows(x, convolution, right, offset[1], std::span(place).subspan(2),
                               std::span(offset).subspan(2))};
}

}  // namespace jitfuse::fusion
