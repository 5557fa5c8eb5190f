// The greatest and least elements, where they are, and whether any or all are true.

#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

using ir::Op;
using ir::Value;

TensorRef extreme(Call& call, Op op) {
  const Axes axes = chosen_axes(call, 1);
  return reduced(call, reduce(op, input(call), axes), axes);
}

/// Reverses the order, and unlike negation never overflows.
Value mirrored(Value x) { return is_floating(x.dtype()) ? -x : ~x; }

TensorRef place_of_extreme(Call& call, Op op) {
  const Axes axes = chosen_axes(call, 1);
  const Value x = widen(call.elements(0));
  const ir::Shape shape = x.shape();
  const Value position =
      index_value(call.graph(), shape, dot(axes_of(shape), dense_strides(shape, axes)));
  return reduced(
      call, argmax(op == Op::Amax ? x : mirrored(x), axes, position, count(x, axes), call.guards()),
      axes);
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
    table.define(name + " a" + name, [op](Call& call) { return extreme(call, op); });
    table.define("arg" + name, [op](Call& call) { return place_of_extreme(call, op); });
    table.define(name + ".dim", [op](Call& call) {
      return list_of(std::vector{extreme(call, op), place_of_extreme(call, op)});
    });
  }
  table.define("aminmax", [](Call& call) {
    return list_of(std::vector{extreme(call, Op::Amin), extreme(call, Op::Amax)});
  });
  table.define("any any.dim any.dims", [](Call& call) { return truth(call, Op::Amax); });
  table.define("all all.dim all.dims", [](Call& call) { return truth(call, Op::Amin); });
}

}  // namespace jitfuse::aten
