#include <algorithm>

#include "ir/simplify.h"
#include "lowering/tile_product.h"
#include "schedule/domain.h"

namespace jitfuse::kernel {
namespace {

TilePlace locate_tile(KernelBuilder& builder, const schedule::TiledMatmul& schedule,
                      const ir::Node& node) {
  Block& body = builder.kernel.body;
  const Size batch = node.shape.size() > 2 ? node.shape[0] : 1;
  TilePlace place{
      {{{schedule.tile.rows, node.shape.end()[-2]},
        {schedule.tile.columns, node.shape.back(), 0, schedule.joins_batch ? batch : 1}}}};
  Shape grid{schedule.joins_batch ? 1 : batch};
  for (const Side& side : place.sides) {
    const Size count = ceil_quotient(side.matrices * side.extent, side.length);
    grid.push_back(count.constant() ? count : builder.unique(count, 1));
  }
  builder.kernel.blocks = product(grid);
  const std::vector<Size> at = unravel(
      builder.block, grid, schedule.shares_rows ? std::array{0, 1, 2} : std::array{0, 2, 1});
  place.matrix = place.batch = builder.define("batch", at[0], grid[0], body);
  place.sides[0].tile = builder.define("row_tile", at[1], grid[1], body);
  place.sides[1].tile = builder.define("column_tile", at[2], grid[2], body);
  if (!node.indices.empty()) {
    const Size& parts = node.indices[1];
    place.matrix = quotient(place.batch, parts);
    place.first_k =
        node.indices[0] * builder.define("part", remainder(place.batch, parts), parts, body);
  }
  return place;
}

/// Leaves a tile's `sums` in shared memory, from `offset` on.
Name total_tile(Kernel& kernel, const schedule::Tile& tile, Name sums, int64_t offset) {
  const int64_t before = kernel.shared_bytes.constant_term();
  kernel.shared_bytes = offset;
  const Name totals =
      kernel.allocate_shared("totals", kernel[sums].dtype, tile.totals(), kernel.body);
  kernel.shared_bytes = std::max(before, kernel.shared_bytes.constant_term());
  kernel.body.emplace_back(TotalTile{tile, sums, totals});
  return totals;
}

void store_tile(KernelBuilder& builder, const schedule::TiledMatmul& schedule,
                const TilePlace& place, const Shape& shape, Name totals) {
  const ir::Graph& graph = builder.program.graph;
  const schedule::Tile& tile = schedule.tile;
  const bool repeats = schedule.repeats_stores;
  const int fast = schedule.stores_columns ? 0 : 1;
  Turns turn(builder, place.sides[1 - fast].length, place.sides[fast].length, schedule.store_width,
             schedule.stores_at_once);
  Size cell;
  std::array<Side::Run, 2> at;
  std::array<If, 2> inside;
  for (int axis = 0; axis < 2; ++axis) {
    const Side& side = place.sides[axis];
    const int width = axis == fast ? schedule.store_width : 1;
    const Size& number = axis == fast ? turn.within : turn.line;
    const Size component = axis == fast ? turn.vector.variable() : 0;
    inside[axis] = {side.length * side.tile + width * number, side.matrices * side.extent};
    at[axis] =
        repeats || side.matrices != 1 ? side.run(number, width) : Side::Run{0, inside[axis].left};
    at[axis].first = at[axis].first + component;
    const Size last = quotient(inside[axis].right, width) - 1 - side.length / width * side.tile;
    cell = cell +
           tile.pitches()[axis] * (width * (repeats ? minimum(number, last) : number) + component);
  }

  Placement placement =
      place_in_matrix(shape, place.batch + at[1].matrix, at[0].first, at[1].first);
  placement.recall = [&](const schedule::Visit& visit) {
    return graph[visit.node].op == Op::Matmul ? std::optional(Element{totals, cell}) : std::nullopt;
  };
  const schedule::Domain domain{.shape = shape, .is_matmul = true};
  Block work;
  Scope scope{&placement, &turn.vector.body, nullptr, &turn.vector, &work};
  for (const ir::Store& each : builder.program.stores) {
    builder.evaluator.store(each, domain.coordinates_of(graph[each.value].shape).value(), scope);
  }
  work.emplace_back(turn.vector);
  for (int axis = 0; axis < 2 && !repeats; ++axis) {
    inside[axis].then = std::move(work);
    work = {std::move(inside[axis])};
  }
  turn.finish(std::move(work), builder.kernel.body);
}

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::TiledMatmul& schedule) {
  Kernel& kernel = builder.kernel;
  const Id id = schedule::matmuls_of(builder.program.graph)[0];
  const ir::Node& node = builder.program.graph[id];
  kernel.resident_blocks = schedule.resident_blocks;
  const TilePlace place = locate_tile(builder, schedule, node);
  const Name sums = multiply_tile(builder, schedule, id, place);
  // Warpgroups wait for each other, and their totals then take the place of the stages.
  const Name totals =
      total_tile(kernel, schedule.tile, sums,
                 schedule.tile.by_warpgroups ? 0 : kernel.shared_bytes.constant_term());
  store_tile(builder, schedule, place, node.shape, totals);
}

}  // namespace jitfuse::kernel
