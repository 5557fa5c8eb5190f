#include <algorithm>
#include <climits>
#include <cmath>
#include <utility>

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
        sides_{
            {{tile_.rows, node_.shape[row_axis_]},
             {tile_.columns, node_.shape.back(), 0, schedule.joins_batch ? node_.shape[0] : 1}}} {}

  void run() {
    locate_block();
    Block& body = kernel_.body;
    constexpr std::array kNames = {"left", "right", "queries", "keys"};
    for (int side = 0; side < std::ssize(node_.operands); ++side) {
      stages_.push_back(kernel_.allocate_shared(kNames[side], graph_[node_.operands[0]].dtype,
                                                stages_of(side) * stage_length(side), body));
    }
    MultiplyTiles multiply{tile_, 0, stages_};
    if (tile_.parts() > 0) {
      multiply.operands.push_back(
          kernel_.allocate_shared("parts", DType::F32, tile_.parts(), body));
    }
    const Name totals = allocate_totals();
    kernel_.resident_blocks = schedule_.resident_blocks;
    multiply.sums = cleared_sums();
    multiply.scale = attends(node_) ? std::get<double>(node_.constant) : 1;
    go_through_k(multiply);
    body.emplace_back(TotalTile{tile_, multiply.sums, totals});
    store(totals);
  }

 private:
  static constexpr int kQueries = 2;  ///< the operand of attention that is the same in all steps

  /// An axis that is covered in tiles, and the one at hand.
  struct Side {
    int length;  ///< of a tile
    Size extent;
    Size tile;
    Size matrices = 1;  ///< that it runs through
  };

  /// A run of elements along a side: in which of its matrices it begins, and where.
  struct Run {
    Size matrix;
    Size first;
  };

  /// Run `number` of the tile, where each has `length` elements. Past the end it is the last.
  static Run run_of(const Side& side, const Size& number, int length) {
    const Size runs = quotient(side.extent, length);
    const Size at = minimum(side.length / length * side.tile + number, side.matrices * runs - 1);
    return side.matrices == 1 ? Run{0, length * at}
                              : Run{quotient(at, runs), length * remainder(at, runs)};
  }

  /// The copies run some steps ahead of the arithmetic.
  void go_through_k(MultiplyTiles multiply) {
    const int ahead = schedule_.stages - 1 - tile_.lag;
    const Size steps = ceil_quotient(part_of_k(graph_, node_), tile_.k);
    Repeat loop{kernel_.declare("step", Kind::Value, kernel_.index_type), steps + ahead};
    const Size step = Size::variable(loop.index, 0);
    const Size lagging = step + 1 + tile_.lag;  // its stage is the one to multiply

    If boxes{builder_.thread, 1};
    If feeds{step, steps};
    bool copies = false;
    for (int side = 0; side < std::ssize(stages_); ++side) {
      if (schedule_.feeds[side].boxed) {
        feed_boxes(side, step, boxes.then);
      } else {
        feed(side, side == kQueries ? 0 : step, side == kQueries ? kernel_.body : feeds.then);
        copies = copies || schedule_.feeds[side].asynchronous;
      }
      multiply.offsets.push_back(remainder(lagging, stages_of(side)) * stage_length(side));
    }
    multiply.offsets.resize(multiply.operands.size());

    if (copies) {
      loop.body.emplace_back(Sync{.with = Sync::With::Transfers, .pending = ahead - 1});
    }
    loop.body.emplace_back(Sync{tile_.is_read_by_cores() && !feeds.then.empty()
                                    ? Sync::With::Warpgroups
                                    : Sync::With::Block});
    If multiplies{ahead - 1, step, {multiply}, {}, /*uniform=*/true};
    if (barriers_) {
      const Boxes expect{Boxes::Do::Expect, *barriers_, builder_.thread, std::ssize(boxes.then)};
      kernel_.body.emplace_back(If{builder_.thread, schedule_.stages, {expect}});
      const Size phase = remainder(quotient(lagging, schedule_.stages) + 1, 2);
      multiplies.then.insert(
          multiplies.then.begin(),
          Boxes{Boxes::Do::Wait, *barriers_, remainder(lagging, schedule_.stages), phase});
      loop.body.emplace_back(If{step, steps, {std::move(boxes)}});
    }
    if (tile_.by_warpgroups && tile_.lag == 0 && !feeds.then.empty()) {
      loop.body.emplace_back(std::exchange(feeds, {}));
    }
    loop.body.emplace_back(std::move(multiplies));
    if (!feeds.then.empty()) {
      loop.body.emplace_back(std::move(feeds));
    }
    kernel_.body.emplace_back(std::move(loop));
  }

  /// A box has lines of 64 elements, and is a whole stage if they run along K.
  void feed_boxes(int side, const Size& step, Block& block) {
    constexpr int kLine = 64;
    if (!barriers_) {
      barriers_ = kernel_.allocate_shared("barriers", DType::U64, schedule_.stages, kernel_.body);
    }
    const Side& own = sides_[side];
    const schedule::Boxed& tensor = *schedule_.feeds[side].boxed;
    const bool k_major = tile_.k_major[side];
    const int lines = k_major ? own.length : tile_.k;
    const Name map = builder_.evaluator.map_of(node_.operands[side]);
    kernel_.maps.push_back({map, lines, tensor});
    const Size stage = remainder(step, schedule_.stages);
    const Size k = first_k_ + tile_.k * step;
    for (int first = 0; first < own.length; first += lines) {
      const Size outer = own.length * own.tile + first;
      block.emplace_back(
          CopyBox{stages_[side],
                  stage * stage_length(side) + kLine * first,
                  map,
                  {k_major ? k : outer, k_major ? outer : k, tensor.extents[2] == 1 ? 0 : matrix_},
                  2 * kLine * lines,
                  *barriers_,
                  stage});
    }
  }

  /// Those of warpgroups take the place of the stages.
  Name allocate_totals() {
    const int64_t before = kernel_.shared_bytes.constant_term();
    kernel_.shared_bytes = tile_.by_warpgroups ? 0 : before;
    const Name totals =
        kernel_.allocate_shared("totals", node_.dtype, tile_.totals(), kernel_.body);
    kernel_.shared_bytes = std::max(before, kernel_.shared_bytes.constant_term());
    return totals;
  }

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
    std::optional<Repeat> rounds;  ///< of the unrolled loop
  };

  Turns turns(int lines, int width, int vector_width, int most_at_once = INT_MAX) {
    const int units = lines * width / vector_width;
    const int count = std::max(1, units / kernel_.threads);
    const int at_once = std::min(count, most_at_once);
    Turns result{builder_.loop(For::Over::Unroll, at_once),
                 builder_.loop(For::Over::Vector, vector_width)};
    Size number = result.unrolled.variable();
    if (count > at_once) {
      result.rounds = {kernel_.declare("round", Kind::Value, kernel_.index_type), count / at_once};
      number = number + at_once * Size::variable(result.rounds->index, count / at_once);
    }
    result.unit = kernel_.threads * number + builder_.thread;
    result.line = quotient(result.unit, width / vector_width);
    result.within = remainder(result.unit, width / vector_width);
    result.units = units;
    return result;
  }

  void finish(Turns turns, Block work, Block& block) const {
    turns.unrolled.body = turns.units < kernel_.threads
                              ? Block{If{turns.unit, turns.units, std::move(work)}}
                              : std::move(work);
    (turns.rounds ? turns.rounds->body : block).emplace_back(std::move(turns.unrolled));
    if (turns.rounds) {
      block.emplace_back(std::move(*turns.rounds));
    }
  }

  int stages_of(int side) const { return side == kQueries ? 1 : schedule_.stages; }

  int64_t stage_length(int side) const {
    const auto [own, inner] = sides_of(side, 0);
    return int64_t{own.length} * inner.length;
  }

  void locate_block() {
    Shape grid{row_axis_ > 0 && !schedule_.joins_batch ? node_.shape[0] : 1};
    for (const Side& side : sides_) {
      const Size count = ceil_quotient(side.matrices * side.extent, side.length);
      grid.push_back(count.constant() ? count : builder_.unique(count, 1));
    }
    kernel_.blocks = product(grid);
    const std::vector<Size> at = unravel(
        builder_.block, grid, schedule_.shares_rows ? std::array{0, 1, 2} : std::array{0, 2, 1});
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

  Name cleared_sums() {
    const int count = tile_.rows * tile_.columns / tile_.team();
    const int of_rows = attends(node_) ? 4 : 0;  // as `Attention` in device/attention.cuh says
    const Name sums = builder_.evaluator.array_for(id_, "sums", count + of_rows, kernel_.body);
    kernel_.body.emplace_back(ClearTile{tile_, sums});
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
    const int vector_width = schedule_.feeds[side].vector_width;
    const bool asynchronous = schedule_.feeds[side].asynchronous;
    const bool k_major = tile_.k_major[side];
    const ir::Node& operand = graph_[node_.operands[side]];
    const int each = kWidestAccess / bytes(operand.dtype);
    const int width = k_major ? inner.length : own.length;
    Turns turn = turns(k_major ? own.length : inner.length, width, vector_width);
    const Size component = turn.vector.variable();
    const auto [matrix, outer] =
        k_major ? run_of(own, turn.line, 1) : run_of(own, turn.within, vector_width);
    const Size k =
        first_k_ + inner.length * inner.tile + (k_major ? vector_width * turn.within : turn.line);
    const Size chunk = quotient(turn.unit, each / vector_width);
    const Size cell =
        stage_length(side) * remainder(step, stages_of(side)) +
        each * (tile_.is_read_by_cores()
                    ? group_chunk(chunk, width / each, k_major ? own.length : inner.length)
                    : swizzled_chunk(chunk, width / each)) +
        vector_width * remainder(turn.unit, each / vector_width);

    const Size skip = asynchronous ? 0 : component;
    const Size across = outer + (k_major ? 0 : skip);
    const Size along = k + (k_major ? skip : 0);
    const Placement place = side % 2 == 0
                                ? placement(operand.shape, matrix_ + matrix, across, along)
                                : placement(operand.shape, matrix_ + matrix, along, across);
    const Visit visit{node_.operands[side], axes_of(operand.shape)};
    const bool overruns =
        !node_.indices.empty() || !builder_.guards.divisible(inner.extent, inner.length);
    Block work;
    if (asynchronous) {
      const int axis =
          static_cast<int>(operand.shape.size()) - (k_major == (side % 2 != 0) ? 2 : 1);
      const auto [load, excess] = schedule::without_border(graph_, visit.node, axis);
      Scope scope{&place, &work};
      Transfer& copy = builder_.evaluator.copy({load, visit.coordinates}, vector_width,
                                               {stages_[side], cell}, scope);
      for (const Size& outside : excess) {
        copy.conditions.emplace_back(place.position(outside), 1);
      }
      if (overruns) {
        copy.conditions.emplace_back(k, inner.extent);
      }
    } else {
      For zeros = turn.vector;
      zeros.body.emplace_back(
          Store{stages_[side], cell + component,
                Literal{side == 0 && attends(node_) ? -HUGE_VAL : 0.0, node_.dtype}});
      Scope scope{&place, &turn.vector.body, nullptr, &turn.vector, &work};
      const Operand value = builder_.evaluator.evaluate(visit, scope);
      turn.vector.body.emplace_back(Store{stages_[side], cell + component, value});
      work.emplace_back(turn.vector);
      if (overruns) {
        work = {If{k, inner.extent, std::move(work), {std::move(zeros)}}};
      }
    }
    finish(std::move(turn), std::move(work), block);
  }

  /// What is past the end is stored once more if that is harmless: loads then need no branch, and
  /// several are in flight at once.
  void store(Name totals) {
    const int fast = schedule_.stores_columns ? 0 : 1;
    const int width = schedule_.store_width;
    Turns turn =
        turns(sides_[1 - fast].length, sides_[fast].length, width, schedule_.stores_at_once);
    std::array<Size, 2> within;
    std::array<Run, 2> at;
    std::array<Size, 2> wanted;
    std::array<Size, 2> ends;
    for (int side = 0; side < 2; ++side) {
      const Side& own = sides_[side];
      const int length = side == fast ? width : 1;
      const Size& number = side == fast ? turn.within : turn.line;
      const Size component = side == fast ? turn.vector.variable() : 0;
      wanted[side] = own.length * own.tile + length * number;
      ends[side] = own.matrices * own.extent;
      at[side] = repeats_stores() || own.matrices != 1 ? run_of(own, number, length)
                                                       : Run{0, wanted[side]};
      at[side].first = at[side].first + component;
      within[side] = length * number + component;
      if (repeats_stores()) {
        within[side] = length * minimum(number, quotient(ends[side], length) - 1 -
                                                    own.length / length * own.tile) +
                       component;
      }
    }

    Placement place = placement(node_.shape, batch_ + at[1].matrix, at[0].first, at[1].first);
    const Element total{totals, tile_.pitches()[0] * within[0] + tile_.pitches()[1] * within[1]};
    place.recall = [&](const Visit& visit) {
      return visit.node == id_ ? std::optional(total) : std::nullopt;
    };
    const schedule::Domain domain = schedule::domain_of(graph_, node_);
    Block work;
    Scope scope{&place, &turn.vector.body, nullptr, &turn.vector, &work};
    for (const ir::Store& each : builder_.program.stores) {
      builder_.evaluator.store(each, domain.coordinates_of(graph_[each.value].shape).value(),
                               scope);
    }
    work.emplace_back(turn.vector);
    for (int side = 0; side < 2 && !repeats_stores(); ++side) {
      work = {If{wanted[side], ends[side], std::move(work)}};
    }
    finish(std::move(turn), std::move(work), kernel_.body);
  }

  bool repeats_stores() const {
    return tile_.by_warpgroups && !has_unrepeatable_store(builder_.program);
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
  std::optional<Name> barriers_;  ///< one for each stage, if boxes come
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::TiledMatmul& schedule) {
  MatmulLowering(builder, schedule).run();
}

}  // namespace jitfuse::kernel
