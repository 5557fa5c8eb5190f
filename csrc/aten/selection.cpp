#include "aten/selection.h"

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// A running sum goes through memory, and past this many elements ATen's one pass is worth its cut.
constexpr int64_t kMostElements = 1 << 20;

void require_small(const Size& elements, Guards& guards) {
  supported_if(!guards.less(kMostElements, elements), "it selects from over a million elements");
}

Value as_total(Value x) { return reshaped(total(flattened(x), {0}), {}); }

/// For each element of a flat mask, how many true ones come before it.
Value rank_of(Value mask) { return cast(cumsum(cast(mask, DType::I32), 0) - 1, DType::I64); }

/// Of the `count` true elements of `mask`. The others all go to one more place, which is dropped.
std::vector<Value> coordinates_of(Value mask, const Size& count, Guards& guards) {
  const Shape shape = mask.shape();
  ir::Graph& graph = *mask.graph;
  const Size length = guards.extent(count);
  if (length == 0) {
    return {shape.size(), zeros(graph, {0}, DType::I64)};
  }
  const Value flat = flattened(mask);
  const Value place = where(flat, rank_of(flat), argument(graph, length, DType::I64));
  const Value own = index_value(graph, flat.shape(), axes_of(flat.shape())[0]);
  const Value all = scatter(Op::Put, zeros(graph, {guards.extent(length + 1)}, DType::I32), {place},
                            cast(own, DType::I32));
  Value rest = sliced(all, 0, 0, length);
  std::vector<Value> coordinates(shape.size());
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    const Value extent = number_like(rest, shape[axis]);
    coordinates[axis] = cast(fmod(rest, extent), DType::I64);
    rest = rest / extent;
  }
  coordinates[0] = cast(rest, DType::I64);
  return coordinates;
}

/// Vectors as the rows of a matrix.
Value as_rows(std::vector<Value> vectors, DType dtype, Guards& guards) {
  const Shape shape{std::ssize(vectors), vectors[0].shape()[0]};
  if (is_empty(shape)) {
    return zeros(*vectors[0].graph, shape, dtype);
  }
  std::ranges::transform(vectors, vectors.begin(), [](Value each) { return insert_axis(each, 0); });
  return joined(vectors, 0, dtype, guards);
}

Traced nonzero(Call& call) {
  return call.fresh(permuted(
      as_rows(nonzero_coordinates(call, call.tensor(0)), DType::I64, call.guards()), {1, 0}));
}

Traced nonzero_by_axis(Call& call) {
  supported_if(call.tensor(0)->rank() == 1, "its results are views of one tensor");
  return list_of(std::vector{call.fresh(nonzero_coordinates(call, call.tensor(0))[0])});
}

Traced masked_select(Call& call) {
  call.require_shape({1}, call.tensor(0)->sizes);
  const std::vector<Value> at = nonzero_coordinates(call, call.tensor(1));
  return call.fresh(call.observed().empty() ? zeros(call.graph(), {0}, call.dtype())
                                            : gather(call.elements(0), {at.begin(), at.end()}));
}

Traced masked_scatter(Call& call) {
  supported_if(!call.observed().empty() && !call.tensor(2)->observed.empty(),
               "an operand is empty");
  const auto [x, mask] = broadcast_together(call.elements(0), call.elements(1), call.guards());
  require_small(product(x.shape()), call.guards());
  const Value flat = flattened(mask);
  const Value taken = gather(flattened(call.elements(2)), {where(flat, rank_of(flat), 0)});
  return call.fresh(where(mask, widen(reshaped(taken, x.shape())), widen(x)));
}

/// Each position as often as argument `at` says. Argument `size_at` may say how many that makes.
Value repeated_positions(Call& call, size_t at, size_t size_at) {
  Guards& guards = call.guards();
  supported_if(call.tensor(at)->rank() == 1 && !call.observed().empty(),
               "its counts are no vector, or it has no elements");
  const Value repeats = cast(call.elements(at), DType::I64);
  const Value sum = where(reshaped(amin(repeats, {0}), {}) < 0, -1, as_total(repeats));
  const Size length = guards.extent(
      call.has(size_at) ? call.size(size_at)
                        : call.read_count(call.tensor(at), Question::Repeats, [&] { return sum; }));
  require_small(length, guards);
  Value ends = cumsum(repeats, 0);
  if (call.has(size_at)) {
    ends = asserted(broadcast(eq(sum, number_like(sum, length)), ends.shape()), ends);
  }
  // The position moves on by one wherever a run ends.
  const Value one = broadcast(constant(call.graph(), int64_t{1}, DType::I32), ends.shape());
  const Value moves = scatter(
      Op::PutSum, zeros(call.graph(), {guards.extent(length + 1)}, DType::I32), {ends}, one);
  return cast(cumsum(sliced(moves, 0, 0, length), 0), DType::I64);
}

Traced repeat_interleave(Call& call) {
  supported_if(call.tensor(0)->rank() > 0 && call.tensor(0)->rank() <= int{ir::kMostIndexedAxes},
               "the tensor has no axes, or too many");
  const Value x = call.has(2) ? call.elements(0) : flattened(call.elements(0));
  const int axis = call.has(2) ? call.axis(2, call.tensor(0)->rank()) : 0;
  call.require_shape({1}, {x.shape()[axis]});
  const Value positions = repeated_positions(call, 1, 3);
  Shape shape = x.shape();
  shape[axis] = positions.shape()[0];
  return call.fresh(gather(x, axis, along(positions, axis, shape)));
}

/// How many elements have a column of at most their row plus `offset`.
Size lower_count(const Size& rows, const Size& columns, const Size& offset, Guards& guards) {
  const auto clamped = [&](const Size& size, const Size& most) {
    return guards.less(size, 0) ? Size(0) : guards.less(most, size) ? most : size;
  };
  const Size empty = clamped(0 - offset, rows);
  const Size partial = clamped(columns - offset, rows) - empty;
  const Size first = empty + offset + 1;
  return partial * first + quotient(partial * (partial - 1), 2) +
         (rows - empty - partial) * columns;
}

Traced triangle_indices(Call& call, bool upper) {
  Guards& guards = call.guards();
  const Shape shape{guards.extent(call.size(0)), guards.extent(call.size(1))};
  supported_if(!call.observed().empty(), "it has no elements");
  require_small(product(shape), guards);
  const Size last = call.size(2) - (upper ? 1 : 0);
  const Size lower = lower_count(shape[0], shape[1], last, guards);
  const auto position = [&](int axis) {
    return index_value(call.graph(), shape, axes_of(shape)[axis]);
  };
  const Value is_lower = position(1) <= position(0) + argument(call.graph(), last, DType::I64);
  return call.fresh(as_rows(coordinates_of(broadcast(upper ? ~is_lower : is_lower, shape),
                                           upper ? product(shape) - lower : lower, guards),
                            call.dtype(), guards));
}

}  // namespace

std::vector<Value> nonzero_coordinates(const Call& call, const TensorRef& mask) {
  supported_if(mask->rank() > 0 && mask->rank() <= int{ir::kMostIndexedAxes},
               "the mask has no axes, or too many");
  require_small(product(mask->sizes), call.guards());
  const Value chosen = ne(widen(detach(call.elements(*mask))), 0);
  const Size count = call.read_count(mask, Question::Nonzeros, [&] { return as_total(chosen); });
  return coordinates_of(chosen, count, call.guards());
}

void define_selection(Table& table) {
  table.define("nonzero argwhere", nonzero);
  table.define("where nonzero_numpy", nonzero_by_axis);
  table.define("masked_select", masked_select);
  table.define("masked_scatter", masked_scatter);
  table.define("repeat_interleave.Tensor", [](Call& call) {
    return call.fresh(cast(repeated_positions(call, 0, 1), call.dtype()));
  });
  table.define("repeat_interleave.self_Tensor", repeat_interleave);
  table.define("triu_indices", [](Call& call) { return triangle_indices(call, true); });
  table.define("tril_indices", [](Call& call) { return triangle_indices(call, false); });
}

}  // namespace jitfuse::aten
