// Tensors that are put together from others: stacks, block matrices, grids and diagonals.

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// The tensors of the first argument, each with at least `rank` axes.
std::vector<Value> pieces_of(const Call& call, int rank) {
  std::vector<Value> pieces;
  for (const TensorRef& tensor : call.tensors(0)) {
    const Value x = call.elements(*tensor);
    pieces.push_back(tensor->rank() < rank ? reshaped(x, at_least(rank, x.shape())) : x);
  }
  return pieces;
}

Traced join(Call& call, const std::vector<Value>& pieces, int axis) {
  return call.fresh(joined(pieces, axis, call.dtype(), call.guards()));
}

Traced hstack(Call& call) {
  const std::vector<Value> pieces = pieces_of(call, 1);
  return join(call, pieces, pieces[0].shape().size() == 1 ? 0 : 1);
}

Traced column_stack(Call& call) {
  std::vector<Value> pieces = pieces_of(call, 1);
  for (Value& piece : pieces) {
    piece = piece.shape().size() == 1 ? reshaped(piece, {piece.shape()[0], 1}) : piece;
  }
  return join(call, pieces, 1);
}

Traced block_diag(Call& call) {
  Guards& guards = call.guards();
  std::vector<Value> rows = pieces_of(call, 2);
  supported_if(!rows.empty(), "it has no operands");
  Size before;
  Size after;
  for (const Value block : rows) {
    after = after + block.shape()[1];
  }
  for (Value& row : rows) {
    const Shape block = row.shape();
    const auto blank = [&](const Size& width) {
      return zeros(call.graph(), {block[0], guards.extent(width)}, call.dtype());
    };
    after = after - block[1];
    row = joined({blank(before), row, blank(after)}, 1, call.dtype(), guards);
    before = before + block[1];
  }
  return join(call, rows, 0);
}

Traced cartesian_prod(Call& call) {
  std::vector<Value> columns = pieces_of(call, 1);
  if (columns.size() == 1) {
    return call.same(call.tensors(0)[0]);
  }
  Shape grid;
  for (const Value column : columns) {
    grid.push_back(column.shape()[0]);
  }
  for (int axis = 0; axis < std::ssize(columns); ++axis) {
    columns[axis] = reshaped(along(columns[axis], axis, grid), {product(grid), 1});
  }
  return join(call, columns, 1);
}

/// Matrices along the axes `first` and `second`, with the last axis of `x` on a diagonal.
Traced embed_diagonal(Call& call, Value x, int first, int second) {
  const int64_t offset = call.integer(1);
  const Shape own = x.shape();
  Shape shape = own;
  shape.pop_back();
  for (const int axis : {std::min(first, second), std::max(first, second)}) {
    shape.insert(shape.begin() + axis, call.guards().extent(own.back() + std::abs(offset)));
  }
  if (is_empty(own)) {
    return call.fresh(zeros(call.graph(), shape, call.dtype()));
  }
  std::vector<Size> at = axes_of(shape);
  const Size row = at[first];
  const Size column = at[second];
  at.erase(at.begin() + std::max(first, second));
  at.erase(at.begin() + std::min(first, second));
  at.push_back(offset == 0 ? row : minimum(offset > 0 ? row : column, own.back() - 1));
  const Value on_diagonal =
      eq(index_value(call.graph(), shape, row + std::max<int64_t>(offset, 0)),
         index_value(call.graph(), shape, column - std::min<int64_t>(offset, 0)));
  return call.fresh(where(on_diagonal, widen(reindex(x, shape, at)), 0));
}

Value diagonal_of(Value matrix, int64_t offset, Guards& guards) {
  const int64_t first_row = std::max<int64_t>(-offset, 0);
  const int64_t first_column = std::max<int64_t>(offset, 0);
  const Size rows = matrix.shape()[0] - first_row;
  const Size columns = matrix.shape()[1] - first_column;
  const Size shorter = guards.less(rows, columns) ? rows : columns;
  if (!guards.less(0, shorter)) {
    return zeros(*matrix.graph, {0}, matrix.dtype());
  }
  const Shape shape{guards.extent(shorter)};
  const Size step = axes_of(shape)[0];
  return reindex(matrix, shape, {step + first_row, step + first_column});
}

Traced diag(Call& call) {
  const Value x = call.elements(0);
  return x.shape().size() == 1 ? embed_diagonal(call, x, 0, 1)
                               : call.fresh(diagonal_of(x, call.integer(1), call.guards()));
}

}  // namespace

void define_assembly(Table& table) {
  table.define("hstack", hstack);
  table.define("vstack", [](Call& call) { return join(call, pieces_of(call, 2), 0); });
  table.define("dstack", [](Call& call) { return join(call, pieces_of(call, 3), 2); });
  table.define("column_stack", column_stack);
  table.define("block_diag", block_diag);
  table.define("cartesian_prod", cartesian_prod);
  table.define("diag", diag);
  table.define("diag_embed", [](Call& call) {
    const int rank = call.tensor(0)->rank() + 1;
    supported_if(rank > 1, "the tensor has no axes");
    return embed_diagonal(call, call.elements(0), call.axis(2, rank), call.axis(3, rank));
  });
  table.define("diagflat",
               [](Call& call) { return embed_diagonal(call, flattened(call.elements(0)), 0, 1); });
  table.define("trace", [](Call& call) {
    return reduced(call, total(diagonal_of(input(call), 0, call.guards()), {0}), {0});
  });
  table.complex(
      "hstack vstack dstack column_stack block_diag cartesian_prod diag diag_embed diagflat trace");
}

}  // namespace jitfuse::aten
