#include <algorithm>
#include <cmath>

#include "ir/simplify.h"
#include "kernel/lowering.h"
#include "schedule/domain.h"

namespace jitfuse::kernel {
namespace {

using schedule::Visit;

class MatmulLowering {
 public:
  MatmulLowering(KernelBuilder& builder, const schedule::TiledMatmul& schedule)
      : builder_(builder),
        kernel_(builder.kernel),
        schedule_(schedule),
        tile_(schedule.tile),
        graph_(builder.program.graph),
        id_(schedule::find_matmul(graph_)),
        node_(graph_[id_]),
        row_axis_(static_cast<int>(node_.shape.size()) - 2),
        k_(graph_[node_.operands[0]].shape.back()),
        sides_{{{tile_.rows, node_.shape[row_axis_]}, {tile_.columns, node_.shape.back()}}} {}

  void run() {
    locate_block();
    Block& body = kernel_.body;
    constexpr std::array kNames = {"left", "right", "queries", "keys"};
    for (int side = 0; side < std::ssize(node_.operands); ++side) {
      stages_.push_back(kernel_.allocate_shared(kNames[side], graph_[node_.operands[0]].dtype,
                                                stages_of(side) * stage_length(side), body));
    }
    const Name totals = kernel_.allocate_shared(
        "totals", node_.dtype, int64_t{tile_.splits} * tile_.rows * tile_.pitch(), body);
    const Name sums = zeroed_sums();

    // The copies run so many steps ahead of the arithmetic.
    const int ahead = schedule_.stages - 1;
    const Size steps = ceil_quotient(part_of_k(graph_, node_), tile_.k);
    Repeat loop{kernel_.declare("step", Declaration::Kind::Value, kernel_.index_type),
                steps + ahead};
    const Size step = Size::variable(loop.index, 0);
    if (std::ranges::any_of(schedule_.feeds, &schedule::TiledMatmul::Feed::asynchronous)) {
      loop.body.emplace_back(Sync{.with = Sync::With::Transfers, .pending = ahead - 1});
    }
    loop.body.emplace_back(Sync{Sync::With::Block});
    If feeds{step, steps};
    MultiplyTiles multiply{tile_, sums, stages_};
    for (int side = 0; side < std::ssize(stages_); ++side) {
      feed(side, side == kQueries ? 0 : step, side == kQueries ? body : feeds.then);
      multiply.offsets.push_back(remainder(step + 1, stages_of(side)) * stage_length(side));
    }
    if (attends(node_)) {
      multiply.scale = std::get<double>(node_.constant);
    }
    loop.body.emplace_back(If{ahead - 1, step, {multiply}, {}, /*uniform=*/true});
    loop.body.emplace_back(std::move(feeds));
    body.emplace_back(std::move(loop));
    body.emplace_back(TotalTile{tile_, sums, totals});
    store(totals);
  }

 private:
  static constexpr int kQueries = 2;  ///< the operand of attention that is the same in all steps

  /// An axis that is covered in tiles, and the one at hand.
  struct Side {
    int length;  ///< of a tile
    Size extent;
    Size tile;
  };

  /// The rows or columns of an operand, and its K. Attention's scores go through its keys.
  std::pair<Side, Side> sides_of(int side, const Size& step) const {
    const Side along{tile_.k, k_, step};
    if (side < kQueries) {
      return {sides_[side], along};
    }
    return {side == kQueries ? sides_[0] : along,
            {tile_.depth, graph_[node_.operands[kQueries]].shape.back(), 0}};
  }

  /// A thread's turns with the elements of a tile that has `lines` of `width`.
  struct Turns {
    For unrolled;
    For vector;
    Size unit;  ///< which vector it has, in the tile
    Size line;
    Size within;  ///< the line, in runs
    int units;
  };

  Turns turns(int lines, int width, int vector_width) {
    const int units = lines * width / vector_width;
    Turns result{builder_.loop(For::Over::Unroll, std::max(1, units / kernel_.threads)),
                 builder_.loop(For::Over::Vector, vector_width)};
    result.unit = kernel_.threads * result.unrolled.variable() + builder_.thread;
    result.line = quotient(result.unit, width / vector_width);
    result.within = remainder(result.unit, width / vector_width);
    result.units = units;
    return result;
  }

  void finish(Turns turns, Block work, Block& block) const {
    turns.unrolled.body = turns.units < kernel_.threads
                              ? Block{If{turns.unit, turns.units, std::move(work)}}
                              : std::move(work);
    block.emplace_back(std::move(turns.unrolled));
  }

  int stages_of(int side) const { return side == kQueries ? 1 : schedule_.stages; }

  int64_t stage_length(int side) const {
    const auto [own, inner] = sides_of(side, 0);
    return int64_t{own.length} * inner.length;
  }

  void locate_block() {
    Shape grid{row_axis_ > 0 ? node_.shape[0] : 1};
    for (const Side& side : sides_) {
      const Size count = ceil_quotient(side.extent, side.length);
      grid.push_back(count.constant() ? count : builder_.unique(count, 1));
    }
    kernel_.blocks = product(grid);
    // Neighbouring blocks share their columns, which are usually the weights.
    const std::vector<Size> at = unravel(builder_.block, grid, std::array{0, 2, 1});
    batch_ = builder_.define("batch", at[0], grid[0], kernel_.body);
    sides_[0].tile = builder_.define("row_tile", at[1], grid[1], kernel_.body);
    sides_[1].tile = builder_.define("column_tile", at[2], grid[2], kernel_.body);
    matrix_ = batch_;
    if (!node_.indices.empty()) {
      const Size& parts = node_.indices[1];
      matrix_ = quotient(batch_, parts);
      first_k_ =
          node_.indices[0] * builder_.define("part", remainder(batch_, parts), parts, kernel_.body);
    }
  }

  Name zeroed_sums() {
    const int count = tile_.rows * tile_.columns / tile_.team();
    const int of_rows = attends(node_) ? 4 : 0;  // as `Attention` in device/attention.cuh says
    const Name sums = builder_.evaluator.array_for(id_, "sums", count + of_rows, kernel_.body);
    For zero = builder_.loop(For::Over::Unroll, count + of_rows);
    zero.body.emplace_back(Store{sums, zero.variable(), Literal{0.0, node_.dtype}});
    kernel_.body.emplace_back(std::move(zero));
    for (int row = 0; row < of_rows / 2; ++row) {
      kernel_.body.emplace_back(Store{sums, count + row, Literal{-HUGE_VAL, node_.dtype}});
    }
    return sums;
  }

  static Placement placement(const Shape& shape, const Size& batch, const Size& row,
                             const Size& column) {
    const int rows = static_cast<int>(shape.size()) - 2;
    return KernelBuilder::place(shape, {ir::natural_order(rows), {rows}, {rows + 1}},
                                {batch, row, column});
  }

  /// Rows and columns past the end repeat the last, and what is past the end of K adds nothing.
  void feed(int side, const Size& step, Block& block) {
    const auto [own, inner] = sides_of(side, step);
    const auto [vector_width, asynchronous] = schedule_.feeds[side];
    const bool k_major = tile_.k_major[side];
    const ir::Node& operand = graph_[node_.operands[side]];
    const int each = kWidestAccess / bytes(operand.dtype);
    const int width = k_major ? inner.length : own.length;
    Turns turn = turns(k_major ? own.length : inner.length, width, vector_width);
    const Size component = turn.vector.variable();
    const int run = k_major ? 1 : vector_width;
    const Size outer =
        run * minimum(own.length / run * own.tile + (k_major ? turn.line : turn.within),
                      quotient(own.extent, run) - 1);
    const Size k =
        first_k_ + inner.length * inner.tile + (k_major ? vector_width * turn.within : turn.line);
    const Size cell =
        stage_length(side) * remainder(step, stages_of(side)) +
        each * swizzled_chunk(quotient(turn.unit, each / vector_width), width / each) +
        remainder(turn.unit, each / vector_width);

    const Size skip = asynchronous ? 0 : component;
    const Size across = outer + (k_major ? 0 : skip);
    const Size along = k + (k_major ? skip : 0);
    const Placement place = side % 2 == 0 ? placement(operand.shape, matrix_, across, along)
                                          : placement(operand.shape, matrix_, along, across);
    const Visit visit{node_.operands[side], axes_of(operand.shape)};
    For zeros = turn.vector;
    zeros.body.emplace_back(
        Store{stages_[side], cell + component,
              Literal{side == 0 && attends(node_) ? -HUGE_VAL : 0.0, node_.dtype}});
    Block work;
    if (asynchronous) {
      Scope scope{&place, &work};
      builder_.evaluator.copy(visit, vector_width, {stages_[side], cell}, scope);
    } else {
      Scope scope{&place, &turn.vector.body, nullptr, &turn.vector, &work};
      const Operand value = builder_.evaluator.evaluate(visit, scope);
      turn.vector.body.emplace_back(Store{stages_[side], cell + component, value});
      work.emplace_back(turn.vector);
    }
    if (!node_.indices.empty() || !builder_.guards.divisible(inner.extent, inner.length)) {
      work = {If{k, inner.extent, std::move(work), {std::move(zeros)}}};
    }
    finish(std::move(turn), std::move(work), block);
  }

  void store(Name totals) {
    const int fast = schedule_.stores_columns ? 0 : 1;
    Turns turn = turns(sides_[1 - fast].length, sides_[fast].length, schedule_.store_width);
    std::array<Size, 2> within;
    within[1 - fast] = turn.line;
    within[fast] = schedule_.store_width * turn.within;
    const auto position = [&](int side) {
      return sides_[side].length * sides_[side].tile + within[side];
    };
    const std::array first{position(0), position(1)};
    within[fast] = within[fast] + turn.vector.variable();

    Placement place = placement(node_.shape, batch_, position(0), position(1));
    place.recall = [&](const Visit& visit) {
      return visit.node == id_
                 ? std::optional(Element{totals, tile_.pitch() * within[0] + within[1]})
                 : std::nullopt;
    };
    const schedule::Domain domain = schedule::domain_of(graph_, node_);
    Block work;
    Scope scope{&place, &turn.vector.body, nullptr, &turn.vector, &work};
    for (const ir::Store& each : builder_.program.stores) {
      builder_.evaluator.store(each, domain.coordinates_of(graph_[each.value].shape).value(),
                               scope);
    }
    work.emplace_back(turn.vector);
    for (int side = 0; side < 2; ++side) {
      work = {If{first[side], sides_[side].extent, std::move(work)}};
    }
    finish(std::move(turn), std::move(work), kernel_.body);
  }

  KernelBuilder& builder_;
  Kernel& kernel_;
  const schedule::TiledMatmul& schedule_;
  const schedule::Tile& tile_;
  const ir::Graph& graph_;
  Id id_;
  const ir::Node& node_;
  int row_axis_;
  Size k_;
  std::array<Side, 2> sides_;
  Size batch_;
  Size matrix_;  ///< of the operands, which several blocks share if K is split
  Size first_k_;
  std::vector<Name> stages_;
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::TiledMatmul& schedule) {
  MatmulLowering(builder, schedule).run();
}

}  // namespace jitfuse::kernel
