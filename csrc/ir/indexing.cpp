#include "ir/indexing.h"

#include "support/error.h"

namespace jitfuse::ir {
namespace {

Value indexed(Op op, Value x, const Shape& extents, const std::vector<Coordinate>& coordinates) {
  Node node{.op = op, .dtype = x.dtype(), .operands = {x.id}, .attribute = AxisBits()};
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    const Value* data = std::get_if<Value>(&coordinates[axis]);
    node.indices.push_back(data != nullptr ? extents[axis] : std::get<Size>(coordinates[axis]));
    if (data != nullptr) {
      ensure(axis < kMostIndexedAxes, "cannot index axis ", axis);
      node.attribute = AxisBits(node.indexed_axes() | 1 << axis);
      node.operands.push_back(data->id);
      node.shape = data->shape();
    }
  }
  return {x.graph, x.graph->add(std::move(node))};
}

}  // namespace

Value gather(Value x, const std::vector<Coordinate>& coordinates) {
  return indexed(Op::Gather, x, x.shape(), coordinates);
}

Value gather(Value x, int axis, Value index) {
  const std::vector<Size> axes = axes_of(index.shape());
  std::vector<Coordinate> coordinates(axes.begin(), axes.end());
  coordinates[axis] = index;
  return gather(x, coordinates);
}

Value scatter(Op put, Value base, const std::vector<Coordinate>& coordinates, Value source) {
  const Value update = indexed(put, source, base.shape(), coordinates);
  return {base.graph, base.graph->add({.op = Op::Scatter,
                                       .dtype = base.dtype(),
                                       .shape = base.shape(),
                                       .operands = {base.id, update.id}})};
}

}  // namespace jitfuse::ir
