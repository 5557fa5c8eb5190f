#include <algorithm>

#include "ir/simplify.h"
#include "kernel/lowering.h"
#include "schedule/domain.h"

namespace jitfuse::kernel {
namespace {

using ir::Size;
using schedule::Visit;

class ProductLowering {
 public:
  ProductLowering(Draft& draft, const schedule::TiledProduct& schedule)
      : draft_(draft),
        kernel_(draft.kernel),
        schedule_(schedule),
        tile_(schedule.tile),
        graph_(draft.program.graph),
        id_(schedule::find_product(graph_)),
        node_(graph_[id_]),
        row_axis_(static_cast<int>(node_.shape.size()) - 2),
        depth_(graph_[node_.operands[0]].shape.back()),
        sides_{{{tile_.rows, node_.shape[row_axis_]}, {tile_.columns, node_.shape.back()}}} {}

  void run() {
    locate_block();
    Block& body = kernel_.body;
    for (int side = 0; side < 2; ++side) {
      stages_[side] =
          kernel_.allocate_shared(side == 0 ? "left" : "right", graph_[node_.operands[0]].dtype,
                                  schedule_.stages * stage_length(side), body);
    }
    const Name totals = kernel_.allocate_shared(
        "totals", node_.dtype, int64_t{tile_.splits} * tile_.rows * tile_.pitch(), body);
    const Name sums = zeroed_sums();

    // The copies run so many steps ahead of the arithmetic.
    const int ahead = schedule_.stages - 1;
    const Size steps = ceil_quotient(depth_, tile_.depth);
    Repeat loop{kernel_.declare("step", Declaration::Kind::Value, kernel_.index_type),
                steps + ahead};
    const Size step = Size::variable(loop.index, 0);
    if (schedule_.feeds[0].asynchronous || schedule_.feeds[1].asynchronous) {
      loop.body.emplace_back(Sync{.with = Sync::With::Transfers, .pending = ahead - 1});
    }
    loop.body.emplace_back(Sync{Sync::With::Block});
    If feeds{step, steps};
    feed(0, step, feeds.then);
    feed(1, step, feeds.then);
    const Size oldest = remainder(step + 1, schedule_.stages);
    const MultiplyTiles multiply{
        tile_, sums, stages_, {oldest * stage_length(0), oldest * stage_length(1)}};
    loop.body.emplace_back(If{ahead - 1, step, {multiply}, {}, /*uniform=*/true});
    loop.body.emplace_back(std::move(feeds));
    body.emplace_back(std::move(loop));
    body.emplace_back(TotalTile{tile_, sums, totals});
    store(totals);
  }

 private:
  /// The rows or the columns of the result.
  struct Side {
    int length;  ///< of a tile
    Size extent;
    Size tile;
  };

  /// A thread's turns with the elements of a tile that has `lines` of `width`.
  struct Turns {
    For tiles;
    For lanes;
    Size unit;  ///< which run of lanes it has, in the tile
    Size line;
    Size within;  ///< the line, in runs
    int units;
  };

  Turns turns(int lines, int width, int lanes) {
    const int units = lines * width / lanes;
    Turns result{draft_.loop(For::Over::Tiles, std::max(1, units / kernel_.threads)),
                 draft_.loop(For::Over::Lanes, lanes)};
    result.unit = kernel_.threads * result.tiles.variable() + draft_.thread;
    result.line = quotient(result.unit, width / lanes);
    result.within = remainder(result.unit, width / lanes);
    result.units = units;
    return result;
  }

  void finish(Turns turns, Block work, Block& block) const {
    turns.tiles.body = turns.units < kernel_.threads
                           ? Block{If{turns.unit, turns.units, std::move(work)}}
                           : std::move(work);
    block.emplace_back(std::move(turns.tiles));
  }

  int64_t stage_length(int side) const { return int64_t{sides_[side].length} * tile_.depth; }

  void locate_block() {
    ir::Shape grid{row_axis_ > 0 ? node_.shape[0] : 1};
    for (const Side& side : sides_) {
      const Size count = ceil_quotient(side.extent, side.length);
      grid.push_back(count.constant() ? count : draft_.unique(count, 1));
    }
    kernel_.blocks = product(grid);
    // Neighbouring blocks share their columns, which are usually the weights.
    const std::vector<Size> at = unravel(draft_.block, grid, std::array{0, 2, 1});
    batch_ = draft_.define("batch", at[0], grid[0], kernel_.body);
    sides_[0].tile = draft_.define("row_tile", at[1], grid[1], kernel_.body);
    sides_[1].tile = draft_.define("column_tile", at[2], grid[2], kernel_.body);
  }

  Name zeroed_sums() {
    const int count = tile_.rows * tile_.columns / tile_.team();
    const Name sums = draft_.evaluator.array_for(id_, "sums", count, kernel_.body);
    For zero = draft_.loop(For::Over::Tiles, count);
    zero.body.emplace_back(Store{sums, zero.variable(), Literal{0.0, node_.dtype}});
    kernel_.body.emplace_back(std::move(zero));
    return sums;
  }

  Placement placement(const ir::Shape& shape, const Size& row, const Size& column) const {
    return Draft::place(shape, {ir::natural_order(row_axis_), {row_axis_}, {row_axis_ + 1}},
                        {batch_, row, column});
  }

  /// Rows and columns past the end repeat the last, and terms past the end are zero.
  void feed(int side, const Size& step, Block& block) {
    const Side& own = sides_[side];
    const auto [lanes, asynchronous] = schedule_.feeds[side];
    const bool along_depth = tile_.along_depth[side];
    const ir::Node& operand = graph_[node_.operands[side]];
    const int each = kWidestAccess / bytes(operand.dtype);
    const int width = along_depth ? tile_.depth : own.length;
    Turns turn = turns(along_depth ? own.length : tile_.depth, width, lanes);
    const Size lane = turn.lanes.variable();
    const int run = along_depth ? 1 : lanes;
    const Size outer =
        run * minimum(own.length / run * own.tile + (along_depth ? turn.line : turn.within),
                      quotient(own.extent, run) - 1);
    const Size term = tile_.depth * step + (along_depth ? lanes * turn.within : turn.line);
    const Size cell = stage_length(side) * remainder(step, schedule_.stages) +
                      each * swizzled_chunk(quotient(turn.unit, each / lanes), width / each) +
                      remainder(turn.unit, each / lanes);

    const Size skip = asynchronous ? 0 : lane;
    const Size across = outer + (along_depth ? 0 : skip);
    const Size along = term + (along_depth ? skip : 0);
    const Placement place = side == 0 ? placement(operand.shape, across, along)
                                      : placement(operand.shape, along, across);
    const Visit visit{node_.operands[side], axes_of(operand.shape)};
    For zeros = turn.lanes;
    zeros.body.emplace_back(Store{stages_[side], cell + lane, Literal{0.0, node_.dtype}});
    Block work;
    if (asynchronous) {
      Scope scope{&place, &work};
      draft_.evaluator.copy(visit, lanes, {stages_[side], cell}, scope);
    } else {
      Scope scope{&place, &turn.lanes.body, nullptr, &turn.lanes, &work};
      const Operand value = draft_.evaluator.evaluate(visit, scope);
      turn.lanes.body.emplace_back(Store{stages_[side], cell + lane, value});
      work.emplace_back(turn.lanes);
    }
    if (!draft_.guards.divisible(depth_, tile_.depth)) {
      work = {If{term, depth_, std::move(work), {std::move(zeros)}}};
    }
    finish(std::move(turn), std::move(work), block);
  }

  void store(Name totals) {
    const int fast = schedule_.stores_columns ? 0 : 1;
    Turns turn = turns(sides_[1 - fast].length, sides_[fast].length, schedule_.store_lanes);
    std::array<Size, 2> within;
    within[1 - fast] = turn.line;
    within[fast] = schedule_.store_lanes * turn.within;
    const auto position = [&](int side) {
      return sides_[side].length * sides_[side].tile + within[side];
    };
    const std::array first{position(0), position(1)};
    within[fast] = within[fast] + turn.lanes.variable();

    Placement place = placement(node_.shape, position(0), position(1));
    place.recall = [&](const Visit& visit) {
      return visit.node == id_
                 ? std::optional(Element{totals, tile_.pitch() * within[0] + within[1]})
                 : std::nullopt;
    };
    const schedule::Domain domain = schedule::domain_of(graph_, node_);
    Block work;
    Scope scope{&place, &turn.lanes.body, nullptr, &turn.lanes, &work};
    for (const ir::Store& each : draft_.program.stores) {
      draft_.evaluator.store(each, domain.coordinates_of(graph_[each.value].shape).value(), scope);
    }
    work.emplace_back(turn.lanes);
    for (int side = 0; side < 2; ++side) {
      work = {If{first[side], sides_[side].extent, std::move(work)}};
    }
    finish(std::move(turn), std::move(work), kernel_.body);
  }

  Draft& draft_;
  Kernel& kernel_;
  const schedule::TiledProduct& schedule_;
  const schedule::Tile& tile_;
  const ir::Graph& graph_;
  ir::Id id_;
  const ir::Node& node_;
  int row_axis_;
  Size depth_;
  std::array<Side, 2> sides_;
  Size batch_;
  std::array<Name, 2> stages_{};
};

}  // namespace

void lower(Draft& draft, const schedule::TiledProduct& schedule) {
  ProductLowering(draft, schedule).run();
}

}  // namespace jitfuse::kernel
