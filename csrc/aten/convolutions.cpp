// A convolution is a library step. Its bias is added afterwards, together with what follows.

#include <algorithm>
#include <utility>

#include "aten/border.h"
#include "aten/elementary.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/library.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// Argument `at`, with a number for each axis that the window slides along.
std::vector<int64_t> per_axis(const Call& call, size_t at) {
  const std::vector<int64_t> values = call.integers(at);
  const size_t axes = call.tensor(1)->rank() - 2;
  supported_if(values.size() == 1 || values.size() == axes,
               "an option has neither one value nor one for each axis");
  return values.size() == 1 ? std::vector(axes, values[0]) : values;
}

struct Padding {
  std::vector<int64_t> around;
  std::vector<int> uneven;  ///< the axes of the window that get one element more at their end
};

/// Numbers, or "valid", or "same".
Padding padding_of(const Call& call, size_t at, const std::vector<int64_t>& dilation) {
  if (!std::holds_alternative<std::string>(call[at])) {
    return {per_axis(call, at)};
  }
  Padding padding{std::vector<int64_t>(dilation.size())};
  for (int axis = 0; axis < std::ssize(dilation) && call.text(at) == "same"; ++axis) {
    const int64_t both = dilation[axis] * (call.guards().pin(call.tensor(1)->sizes[axis + 2]) - 1);
    padding.around[axis] = both / 2;
    if (both % 2 != 0) {
      padding.uneven.push_back(axis);
    }
  }
  return padding;
}

Value lengthened(Value x, const std::vector<int>& axes, Guards& guards) {
  Shape shape = x.shape();
  for (const int axis : axes) {
    shape[axis + 2] = guards.extent(shape[axis + 2] + 1);
  }
  BorderedRead read(x, shape);
  for (const int axis : axes) {
    read.place(axis + 2, axes_of(shape)[axis + 2], 0, /*overruns=*/true);
  }
  return axes.empty() ? x : narrow(read.filled(0), x.dtype());
}

Shape result_shape(const ir::Convolution& c, const Shape& input, const Shape& weight,
                   Guards& guards) {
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

Value convolve(Call& call, const ir::Convolution& convolution, const std::vector<int>& uneven = {},
               size_t bias_at = 2) {
  Guards& guards = call.guards();
  supported_if(
      is_floating(call.dtype()) && !call.observed().empty() && !call.tensor(0)->observed.empty(),
      "it is empty, or its dtype is not floating");
  const bool batched = call.tensor(0)->rank() == call.tensor(1)->rank();
  const auto input = [&] {
    const Value x = cast(call.elements(0), call.dtype());
    return lengthened(batched ? x : insert_axis(x, 0), uneven, guards);
  };
  const Shape shape =
      result_shape(convolution, input().shape(), guards.resolve(call.tensor(1)->sizes), guards);
  call.require_shape({bias_at}, {shape[1]});
  std::vector<int> order = call.observed().order();
  if (!batched) {
    std::ranges::for_each(order, [](int& axis) { ++axis; });
    order.insert(order.begin(), 0);
  }
  std::vector<Value> operands{input(), cast(call.elements(1), call.dtype())};
  Value result = widen(
      library_result({{convolution}, order}, 0, operands, guards.resolve(shape), call.dtype()));
  if (call.has(bias_at)) {
    const Value bias = cast(call.elements(bias_at), call.dtype());
    result = result + along(widen(bias), 1, result.shape());
    // Unlike cuDNN, ATen's own kernels add the bias before they round to 16 bits.
    const bool is_depthwise =
        convolution.groups > 1 && !convolution.transposed && operands[1].shape()[1] == 1;
    if (is_reduced(call.dtype()) && (!call.on_gpu() || (is_depthwise && order.back() != 1))) {
      Shape channels(shape.size(), 1);
      channels[1] = bias.shape()[0];
      operands.push_back(reshaped(bias, channels));
      std::ranges::transform(operands, operands.begin(), ir::detach);
      result = with_gradient_of(
          widen(library_result({{convolution}, order}, 0, operands, result.shape(), call.dtype())),
          result);
    }
  }
  return batched ? result : drop(result, {0});
}

Traced plain(Call& call) {
  const std::vector<int64_t> dilation = per_axis(call, 5);
  const Padding padding = padding_of(call, 4, dilation);
  return call.fresh(convolve(call,
                             {per_axis(call, 3), padding.around, dilation, false,
                              std::vector<int64_t>(dilation.size()), call.integer(6)},
                             padding.uneven));
}

Traced transposed(Call& call) {
  return call.fresh(convolve(call, {per_axis(call, 3), per_axis(call, 4), per_axis(call, 7), true,
                                    per_axis(call, 5), call.integer(6)}));
}

Traced general(Call& call) {
  ir::Convolution convolution{per_axis(call, 3), per_axis(call, 4), per_axis(call, 5),
                              call.flag(6),      per_axis(call, 7), call.integer(8)};
  if (call.has(9)) {
    convolution.cudnn = {call.flag(9), call.flag(10), call.flag(11), call.flag(12)};
  }
  return call.fresh(convolve(call, convolution));
}

/// The gradients of the input, the weight and the bias, as far as they are asked for.
Traced backward(Call& call) {
  Guards& guards = call.guards();
  supported_if(is_floating(call.dtype()) && call.tensor(1)->rank() == call.tensor(2)->rank() &&
                   !call.tensor(0)->observed.empty() && !call.tensor(1)->observed.empty(),
               "it is empty, or its dtype is not floating");
  const ir::Convolution convolution{per_axis(call, 4), per_axis(call, 5), per_axis(call, 6),
                                    call.flag(7),      per_axis(call, 8), call.integer(9)};
  const std::vector<Value> operands{call.elements(0), call.elements(1), call.elements(2)};
  call.require_shape({0}, result_shape(convolution, operands[1].shape(),
                                       guards.resolve(call.tensor(2)->sizes), guards));
  const std::vector<Traced>& wanted = std::get<ListRef>(call[10])->items;
  // Some backends give a gradient that nobody has asked for.
  supported_if(std::cmp_equal(call.results(),
                              std::ranges::count_if(
                                  wanted, [](const Traced& each) { return std::get<bool>(each); })),
               "ATen gives more gradients than it is asked for");
  std::vector<Traced> results;
  for (int at = 0; at < 3; ++at) {
    if (!std::get<bool>(wanted[at])) {
      results.push_back(call.rehearsal().undefined());
    } else if (at < 2) {
      results.emplace_back(
          call.fresh(library_result({{convolution, true}, call.observed().order()}, at, operands,
                                    operands[at + 1].shape(), call.dtype())));
    } else {
      Axes others = axes_from(2, operands[0]);
      others.insert(others.begin(), 0);
      results.emplace_back(call.fresh(drop(sum(widen(operands[0]), others), others)));
    }
  }
  return list_of(results);
}

/// What `optimize_for_inference` makes of a convolution, perhaps an addition, and a ReLU.
Traced with_relu(Call& call, bool adds) {
  const size_t bias_at = adds ? 4 : 2;
  const std::vector<int64_t> stride = per_axis(call, bias_at + 1);
  Value total = convolve(call,
                         {stride, per_axis(call, bias_at + 2), per_axis(call, bias_at + 3), false,
                          std::vector<int64_t>(stride.size()), call.integer(bias_at + 4)},
                         {}, bias_at);
  if (adds) {
    call.require_shape({2}, total.shape());
    total = broadcast(total, call.guards().resolve(total.shape()));
    const Value other = widen(cast(call.elements(2), call.dtype()));
    total = call.has(3) ? multiply_add(call.parameter(3), other, total) : total + other;
  }
  return call.fresh(relu(total));
}

}  // namespace

void define_convolutions(Table& table) {
  table.define(
      "conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding _convolution_mode", plain);
  table.define("conv_transpose1d conv_transpose2d.input conv_transpose3d.input", transposed);
  table.define("convolution _convolution", general);
  table.define("convolution_backward", backward);
  table.define("cudnn_convolution_relu", [](Call& call) { return with_relu(call, false); });
  table.define("cudnn_convolution_add_relu", [](Call& call) { return with_relu(call, true); });
}

}  // namespace jitfuse::aten
