#include "aten/reshaping.h"

#include <algorithm>
#include <array>

namespace jitfuse::aten {

Value sliced(Value x, int axis, const Size& start, const Size& length) {
  Shape shape = x.shape();
  shape[axis] = length;
  if (is_empty(shape)) {
    return zeros(*x.graph, shape, x.dtype());
  }
  std::vector<Size> at = axes_of(shape);
  at[axis] = at[axis] + start;
  return reindex(x, shape, at);
}

Value permuted(Value x, const std::vector<int>& order) {
  Shape shape;
  for (const int axis : order) {
    shape.push_back(x.shape()[axis]);
  }
  std::vector<Size> at(order.size());
  for (size_t own = 0; own < order.size(); ++own) {
    at[order[own]] = axes_of(shape)[own];
  }
  return reindex(x, shape, at);
}

Value joined(const std::vector<Value>& pieces, int axis, DType dtype, Guards& guards) {
  Shape shape = pieces.at(0).shape();
  Size total;
  for (const Value piece : pieces) {
    const Shape own = piece.shape();
    supported_if(own.size() == shape.size(), "a piece has another number of axes");
    for (int other = 0; other < std::ssize(shape); ++other) {
      if (other != axis) {
        guards.require_equal(shape[other], own[other]);
      }
    }
    total = total + own[axis];
  }
  shape[axis] = guards.extent(total);
  shape = guards.resolve(shape);
  if (is_empty(shape)) {
    return zeros(*pieces[0].graph, shape, dtype);
  }
  std::vector<Value> filled;
  for (const Value piece : pieces) {
    Shape own = shape;
    own[axis] = guards.resolve(piece.shape()[axis]);
    if (!is_empty(own)) {
      filled.push_back(cast(broadcast(piece, own), dtype));
    }
  }
  return broadcast(concat(filled, axis, [&](const Size& sum) { return guards.extent(sum); }),
                   shape);
}

std::pair<Value, Value> broadcast_together(Value a, Value b, Guards& guards) {
  const std::array<TensorRef, 2> shapes{std::make_shared<Tensor>(Tensor{.sizes = a.shape()}),
                                        std::make_shared<Tensor>(Tensor{.sizes = b.shape()})};
  const Shape shape = broadcast_shape(shapes, guards);
  return {broadcast(a, shape), broadcast(b, shape)};
}

Shape at_least(int rank, Shape shape) {
  if (rank >= 2 && shape.size() == 1) {
    shape.insert(shape.begin(), 1);
  }
  shape.resize(std::max<size_t>(shape.size(), rank), 1);
  return shape;
}

}  // namespace jitfuse::aten
