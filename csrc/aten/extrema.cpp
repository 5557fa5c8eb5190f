// The greatest and least elements, where they are, and whether any or all are true.

#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

TensorRef extreme(Call& call, Op op) {
  const Axes axes = chosen_axes(call, 1);
  return reduced(call, reduce(op, input(call), axes), axes);
}

/// Reverses the order, and unlike negation never overflows.
Value mirrored(Value x) { return is_floating(x.dtype()) ? -x : ~x; }

Value positions_along(Value x, const Axes& axes) {
  const Shape shape = x.shape();
  return index_value(*x.graph, shape, dot(axes_of(shape), dense_strides(shape, axes)));
}

Value place_of_extreme(Call& call, Op op, const Axes& axes) {
  const Value x = widen(call.elements(0));
  return argmax(op == Op::Amax ? x : mirrored(x), axes, positions_along(x, axes), count(x, axes),
                call.guards());
}

/// The gradient goes to the one element whose place is given.
Traced extreme_with_place(Call& call, Op op) {
  const Axes axes = chosen_axes(call, 1);
  const Value x = input(call);
  const Value place = place_of_extreme(call, op, axes);
  const Value top =
      with_gradient(reduce(op, detach(x), axes), {x, place}, [axes](const ir::Pullback& p) {
        const Shape shape = p.inputs[0].shape();
        const Value hit = eq(positions_along(p.inputs[0], axes), broadcast(p.inputs[1], shape));
        return ir::Gradients{where(hit, broadcast(p.gradient, shape), 0)};
      });
  const TensorRef first = reduced(call, top, axes);
  return list_of(std::vector{first, reduced(call, place, axes)});
}

/// Unlike in other reductions, an empty list names no axis.
Traced truth(Call& call, Op op) {
  const Value x = ne(widen(call.elements(0)), 0);
  const Axes axes = call.has(1) ? call.axes(1, call.tensor(0)->rank()) : axes_from(0, x);
  return reduced(call, reduce(op, x, axes), axes);
}

}  // namespace

void define_extrema(Table& table) {
  for (const Op op : {Op::Amax, Op::Amin}) {
    const std::string name = op == Op::Amax ? "max" : "min";
    table.define("a" + name, [op](Call& call) { return extreme(call, op); });
    table.define(name, [op](Call& call) {
      const Axes all = chosen_axes(call, 1);
      return reduced(call, extreme_or_nan(op, input(call), all), all);
    });
    table.define("arg" + name, [op](Call& call) {
      const Axes axes = chosen_axes(call, 1);
      return reduced(call, place_of_extreme(call, op, axes), axes);
    });
    table.define(name + ".dim", [op](Call& call) { return extreme_with_place(call, op); });
  }
  table.define("aminmax", [](Call& call) {
    return list_of(std::vector{extreme(call, Op::Amin), extreme(call, Op::Amax)});
  });
  table.define("any any.dim any.dims", [](Call& call) { return truth(call, Op::Amax); });
  table.define("all all.dim all.dims", [](Call& call) { return truth(call, Op::Amin); });
}

}  // namespace jitfuse::aten
