// Sorting and the best few. ATen finds the order, so that ties fall as they do in eager.

#include "aten/table.h"

namespace jitfuse::aten {
namespace {

int sorted_axis(Call& call, size_t at) {
  supported_if(call.tensor(0)->rank() > 0 && call.tensor(0)->rank() <= int{ir::kMostIndexedAxes},
               "the tensor has no axes, or too many");
  return call.axis(at, call.tensor(0)->rank());
}

Traced with_places(Call& call, int axis, const Shape& shape,
                   std::optional<ir::SizeArgument> size = {}) {
  const Value values = call.by_aten(0, shape, /*is_guess=*/false, size);
  const Value places = call.by_aten(1, shape);
  // No element is chosen twice, so its gradient needs no sum.
  const TensorRef first =
      call.fresh(with_gradient(values, {call.elements(0), places}, [axis](const Pullback& p) {
        const std::vector<Size> axes = axes_of(p.gradient.shape());
        std::vector<ir::Coordinate> at(axes.begin(), axes.end());
        at[axis] = p.inputs[1];
        const Value none = zeros(*p.gradient.graph, p.inputs[0].shape(), p.gradient.dtype());
        return Gradients{scatter(Op::Put, none, at, p.gradient)};
      }));
  return list_of(std::vector{first, call.fresh(places)});
}

Lowering sort(size_t axis_at) {
  return [=](Call& call) {
    return with_places(call, sorted_axis(call, axis_at), call.tensor(0)->sizes);
  };
}

Lowering argsort(size_t axis_at) {
  return [=](Call& call) {
    sorted_axis(call, axis_at);
    return call.fresh(call.by_aten(0, call.tensor(0)->sizes));
  };
}

Traced topk(Call& call) {
  const int axis = sorted_axis(call, 2);
  Shape shape = call.tensor(0)->sizes;
  call.guards().less(shape[axis], call.size(1));
  shape[axis] = call.guards().extent(call.size(1));
  return with_places(call, axis, shape, ir::SizeArgument{1, axis});
}

}  // namespace

void define_ordering(Table& table) {
  table.define("sort", sort(1));
  table.define("sort.stable", sort(2));
  table.define("topk", topk);
  table.define("argsort", argsort(1));
  table.define("argsort.stable", argsort(2));
}

}  // namespace jitfuse::aten
