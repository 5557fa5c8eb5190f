// A convolution is a library step. Its bias is added afterwards, together with what follows.

#include <algorithm>

#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/library.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

using ir::Shape;
using ir::Size;
using ir::Value;

/// Argument `at`, with a number for each axis that the window slides along.
std::vector<int64_t> per_axis(const Call& call, size_t at) {
  const std::vector<int64_t> values = call.integers(at);
  const size_t axes = call.tensor(1)->rank() - 2;
  supported_if(values.size() == 1 || values.size() == axes,
               "an option has neither one value nor one for each axis");
  return values.size() == 1 ? std::vector(axes, values[0]) : values;
}

/// Numbers, or "valid", or "same" where that pads both sides alike.
std::vector<int64_t> padding_of(const Call& call, size_t at, const std::vector<int64_t>& dilation) {
  if (!std::holds_alternative<std::string>(call[at])) {
    return per_axis(call, at);
  }
  std::vector<int64_t> padding(dilation.size());
  for (size_t axis = 0; axis < padding.size() && call.text(at) == "same"; ++axis) {
    const int64_t both = dilation[axis] * (call.guards().pin(call.tensor(1)->sizes[axis + 2]) - 1);
    supported_if(both % 2 == 0, "its padding is not the same on both sides");
    padding[axis] = both / 2;
  }
  return padding;
}

Shape result_shape(const ir::Convolution& c, const Shape& input, const Shape& weight,
                   ir::Guards& guards) {
  supported_if(guards.equal(input[1], c.transposed ? weight[0] : weight[1] * c.groups) &&
                   guards.divisible(weight[0], c.groups),
               "the channels do not match the weight");
  Shape shape{input[0], c.transposed ? weight[1] * c.groups : weight[0]};
  for (size_t axis = 0; axis < c.stride.size(); ++axis) {
    const Size margin =
        2 * c.padding[axis] - c.dilation[axis] * (guards.pin(weight[axis + 2]) - 1) - 1;
    const Size& extent = input[axis + 2];
    shape.push_back(
        guards.extent(c.transposed ? (extent - 1) * c.stride[axis] - margin + c.output_padding[axis]
                                   : quotient(extent + margin, c.stride[axis]) + 1));
  }
  return guards.resolve(shape);
}

Traced convolve(Call& call, const ir::Convolution& convolution) {
  ir::Guards& guards = call.guards();
  supported_if(
      is_floating(call.dtype()) && !call.observed().empty() && !call.tensor(0)->observed.empty(),
      "it is empty, or its dtype is not floating");
  const bool batched = call.tensor(0)->rank() == call.tensor(1)->rank();
  const auto input = [&] {
    const Value x = cast(call.elements(0), call.dtype());
    return batched ? x : insert_axis(x, 0);
  };
  const Shape shape =
      result_shape(convolution, input().shape(), guards.resolve(call.tensor(1)->sizes), guards);
  call.require_shape({2}, {shape[1]});
  std::vector<int> order = call.observed().order();
  if (!batched) {
    std::ranges::for_each(order, [](int& axis) { ++axis; });
    order.insert(order.begin(), 0);
  }
  Value result =
      library_result({{convolution}, order}, 0, {input(), cast(call.elements(1), call.dtype())},
                     guards.resolve(shape), call.dtype());
  result = widen(result);
  if (call.has(2)) {
    result = result + along(widen(cast(call.elements(2), call.dtype())), 1, result.shape());
  }
  return call.fresh(batched ? result : drop(result, {0}));
}

Traced plain(Call& call) {
  const std::vector<int64_t> dilation = per_axis(call, 5);
  return convolve(call, {per_axis(call, 3), padding_of(call, 4, dilation), dilation, false,
                         std::vector<int64_t>(dilation.size()), call.integer(6)});
}

Traced transposed(Call& call) {
  return convolve(call, {per_axis(call, 3), per_axis(call, 4), per_axis(call, 7), true,
                         per_axis(call, 5), call.integer(6)});
}

Traced general(Call& call) {
  ir::Convolution convolution{per_axis(call, 3), per_axis(call, 4), per_axis(call, 5),
                              call.flag(6),      per_axis(call, 7), call.integer(8)};
  if (call.has(9)) {
    convolution.cudnn = {call.flag(9), call.flag(10), call.flag(11), call.flag(12)};
  }
  return convolve(call, convolution);
}

}  // namespace

void define_convolutions(Table& table) {
  table.define(
      "conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding _convolution_mode", plain);
  table.define("conv_transpose1d conv_transpose2d.input conv_transpose3d.input", transposed);
  table.define("convolution _convolution", general);
}

}  // namespace jitfuse::aten
