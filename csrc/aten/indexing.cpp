// Operators that read at positions which a tensor gives.

#include "aten/distinct_rows.h"
#include "aten/reshaping.h"
#include "aten/subscripts.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// The selected elements of `x` as the result, whose `shape` may lack the axis of a 0-dim tensor.
Traced selected(Call& call, Value x, const Selection& selection, const Shape& shape) {
  if (call.observed().empty()) {
    return call.fresh(x.like(int64_t{0}), shape);
  }
  const Value result = gather_distinct(call, x, selection.coordinates);
  return call.fresh(shape.empty() && !selection.shape.empty() ? reindex(result, {}, {0}) : result,
                    shape);
}

Traced subscript(Call& call) {
  const Value x = call.elements(0);
  const Selection selection = select_by_subscripts(call, x.shape(), call[1]);
  return selected(call, x, selection, selection.shape);
}

Traced index_select(Call& call) {
  const Value x = indexable(call, 0);
  const Selection selection =
      select_slices(x.shape(), call.axis(1, call.tensor(0)->rank()), indexable(call, 2));
  supported_if(call.tensor(0)->rank() > 0 || selection.shape == Shape{1},
               "it selects several elements of a tensor without axes");
  return selected(call, x, selection, call.tensor(0)->rank() > 0 ? selection.shape : Shape());
}

Traced gather_elements(Call& call) {
  const Value x = indexable(call, 0);
  supported_if(!is_active(x) || !call.flag(3), "its gradient is sparse");
  const Shape shape = call.guards().resolve(call.tensor(2)->sizes);
  const int axis = call.axis(1, call.tensor(0)->rank());
  // ATen checks nothing else about an index without elements.
  return selected(call, x,
                  call.observed().empty()
                      ? Selection()
                      : select_elements(call, x.shape(), axis, indexable(call, 2)),
                  shape);
}

Traced take(Call& call) {
  const Value x = flattened(call.elements(0));
  const Value index = wrapped(call.elements(1), x.shape()[0]);
  return selected(call, x, {index.shape(), {index}}, index.shape());
}

Traced take_along_axis(Call& call) {
  if (!call.has(2)) {
    const Value index = flattened(call.elements(1));
    return selected(call, flattened(call.elements(0)), {index.shape(), {index}}, index.shape());
  }
  supported_if(call.tensor(0)->rank() > 0 && call.tensor(0)->rank() <= int{ir::kMostIndexedAxes},
               "the tensor has no axes, or too many");
  const int axis = call.axis(2, call.tensor(0)->rank());
  const Value x = call.elements(0);
  Shape shape = call.elements(1).shape();
  Shape source = x.shape();
  for (int other = 0; other < std::ssize(shape); ++other) {
    if (other != axis) {
      source[other] = shape[other] = shape[other] == 1 ? source[other] : shape[other];
    }
  }
  // ATen takes each index modulo the extent.
  const Value index = stretched(call, call.elements(1), shape);
  const Value within =
      wrapped(fmod(index, argument(call.graph(), source[axis], DType::I64)), source[axis]);
  return selected(call, stretched(call, x, source), select_elements(call, source, axis, within),
                  shape);
}

Traced embedding(Call& call) {
  const Value table = call.elements(0);
  const Value words = cast(call.elements(1), DType::I64);
  Shape shape = words.shape();
  shape.push_back(table.shape()[1]);
  std::vector<Size> axes = axes_of(shape);
  const Size feature = axes.back();
  axes.pop_back();
  const Value word = reindex(words, shape, axes);
  if (!is_active(table)) {
    return selected(call, table, {shape, {word, feature}}, shape);
  }
  supported_if(!call.flag(3) && !call.flag(4), "its gradient is sparse, or scaled by frequency");
  const Value rows = widen(gather(table, {word, feature}));
  const Value is_padding = eq(word, argument(call.graph(), call.size(2), DType::I64));
  return call.fresh(with_gradient(rows, {rows, is_padding}, [](const ir::Pullback& p) {
    return ir::Gradients{where(p.inputs[1], 0, p.gradient)};
  }));
}

Traced one_hot(Call& call) {
  supported_if(call.guards().less(0, call.size(1)), "the number of classes depends on the labels");
  const Size classes = call.guards().extent(call.size(1));
  const Value labels = call.elements(0);
  Shape shape = labels.shape();
  shape.push_back(classes);
  if (call.observed().empty()) {
    return call.fresh(labels.like(int64_t{0}), shape);
  }
  std::vector<Size> axes = axes_of(shape);
  const Value own = index_value(call.graph(), shape, axes.back());
  axes.pop_back();
  // Looking each label up checks its range.
  const Value all = index_value(call.graph(), {classes}, Size::variable(0, classes));
  const Value checked = gather(all, {reindex(labels, shape, axes)});
  return call.fresh(cast(eq(checked, own), call.dtype()));
}

}  // namespace

void define_indexing(Table& table) {
  table.define("index.Tensor index.Tensor_hacked_twin", subscript);
  table.define("index_select", index_select);
  table.define("gather", gather_elements);
  table.define("take", take);
  table.define("take_along_dim", take_along_axis);
  table.define("embedding", embedding);
  table.define("one_hot", one_hot);
  table.complex(
      "index.Tensor index.Tensor_hacked_twin index_select gather take take_along_dim embedding");
}

}  // namespace jitfuse::aten
