#include "lowering/tile_product.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ir/simplify.h"

namespace jitfuse::kernel {
namespace {

class TileProduct {
 public:
  TileProduct(KernelBuilder& builder, const schedule::TiledMatmul& schedule, Id id,
              const TilePlace& place)
      : builder_(builder),
        kernel_(builder.kernel),
        schedule_(schedule),
        tile_(schedule.tile),
        place_(place),
        graph_(builder.program.graph),
        id_(id),
        node_(graph_[id_]),
        k_(graph_[node_.operands[0]].shape.back()) {}

  Name run() {
    constexpr std::array kNames = {"left", "right", "queries", "keys"};
    for (int side = 0; side < factors_of(node_); ++side) {
      stages_.push_back(kernel_.allocate_shared(kNames[side], graph_[node_.operands[0]].dtype,
                                                stages_of(side) * stage_length(side),
                                                kernel_.body));
    }
    MultiplyTiles multiply{tile_, cleared_sums(), stages_};
    if (tile_.parts() > 0) {
      multiply.operands.push_back(
          kernel_.allocate_shared("parts", DType::F32, tile_.parts(), kernel_.body));
    }
    multiply.scale = attends(node_) ? std::get<double>(node_.constant) : 1;
    go_through_k(multiply);
    return multiply.sums;
  }

  Name stage_right() {
    stages_ = {0, kernel_.allocate_shared("right", graph_[node_.operands[1]].dtype, stage_length(1),
                                          kernel_.body)};
    feed(1, 0, kernel_.body);
    return stages_[1];
  }

 private:
  static constexpr int kQueries = 2;  ///< the operand of attention that is the same in all steps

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
    const Side& own = place_.sides[side];
    const schedule::Boxed& tensor = *schedule_.feeds[side].boxed;
    const bool k_major = tile_.k_major[side];
    const int lines = k_major ? own.length : tile_.k;
    const Name map = builder_.evaluator.map_of(node_.operands[tensor.slides.empty() ? side : 2]);
    kernel_.maps.push_back({map, lines, tensor});
    const Size stage = remainder(step, schedule_.stages);
    const Size k = place_.first_k + tile_.k * step;
    for (int first = 0; first < own.length; first += lines) {
      const Size outer = own.length * own.tile + first;
      const std::vector corner{k_major ? k : outer, k_major ? outer : k,
                               tensor.extents[2] == 1 ? 0 : place_.matrix};
      block.emplace_back(CopyBox{stages_[side], stage * stage_length(side) + int64_t{kLine} * first,
                                 map, tensor.slides.empty() ? corner : in_images(tensor, k, outer),
                                 2 * kLine * lines, *barriers_, stage});
    }
  }

  /// Where the window of a `column` begins, and which of its elements `k` is. What is past the end
  /// of K is past the last channel, and so 0.
  std::vector<Size> in_images(const schedule::Boxed& images, const Size& k,
                              const Size& column) const {
    const auto& [across, down] = std::tie(images.slides[0], images.slides[1]);
    const Size& channels = images.extents[0];
    const Size& places = place_.sides[1].extent;
    const Size width = builder_.unique(
        quotient(images.extents[1] + (across.padding + across.overhang() - 1), across.stride) + 1,
        1);
    const Size place = remainder(column, places);
    const Size element = quotient(remainder(k, k_), channels);
    return {remainder(k, channels) + channels * quotient(k, k_),
            across.stride * remainder(place, width) - across.padding,
            down.stride * quotient(place, width) - down.padding,
            place_.matrix + quotient(column, places),
            across.dilation * remainder(element, across.length),
            down.dilation * quotient(element, across.length)};
  }

  /// The rows or columns of an operand, and its K. Attention's scores go through its keys.
  std::pair<Side, Side> sides_of(int side, const Size& step) const {
    const Side along{tile_.k, k_, step};
    if (side < kQueries) {
      return {place_.sides[side], along};
    }
    return {side == kQueries ? place_.sides[0] : along,
            {tile_.depth, graph_[node_.operands[kQueries]].shape.back(), 0}};
  }

  int stages_of(int side) const { return side == kQueries ? 1 : schedule_.stages; }

  int64_t stage_length(int side) const {
    const auto [own, inner] = sides_of(side, 0);
    return int64_t{own.length} * inner.length;
  }

  Name cleared_sums() {
    const int count = tile_.rows * tile_.columns / tile_.team();
    const int of_rows = attends(node_) ? 4 : 0;  // as `Attention` in device/attention.cuh says
    const Name sums = builder_.evaluator.array_for(id_, "sums", count + of_rows, kernel_.body);
    kernel_.body.emplace_back(ClearTile{tile_, sums});
    return sums;
  }

  /// What is past the end of K adds nothing. Rows and columns past the end are not used. They
  /// repeat the last, or are zeros if copied, because asynchronous copies of one address take
  /// turns.
  void feed(int side, const Size& step, Block& block) {
    const auto [own, inner] = sides_of(side, step);
    const int vector_width = schedule_.feeds[side].vector_width;
    const bool asynchronous = schedule_.feeds[side].asynchronous;
    const bool k_major = tile_.k_major[side];
    const ir::Node& operand = graph_[node_.operands[side]];
    const int each = kWidestAccess / bytes(operand.dtype);
    const int width = k_major ? inner.length : own.length;
    Turns turn(builder_, k_major ? own.length : inner.length, width, vector_width);
    const Size component = turn.vector.variable();
    const auto [matrix, outer] =
        k_major ? own.run(turn.line, 1) : own.run(turn.within, vector_width);
    const Size k = place_.first_k + inner.length * inner.tile +
                   (k_major ? vector_width * turn.within : turn.line);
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
    const Placement place =
        side % 2 == 0 ? place_in_matrix(operand.shape, place_.matrix + matrix, across, along)
                      : place_in_matrix(operand.shape, place_.matrix + matrix, along, across);
    const schedule::Visit visit{node_.operands[side], axes_of(operand.shape)};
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
      if (own.may_overrun()) {
        copy.conditions.push_back(k_major ? own.has_run(turn.line, 1)
                                          : own.has_run(turn.within, vector_width));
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
    turn.finish(std::move(work), block);
  }

  KernelBuilder& builder_;
  Kernel& kernel_;
  const schedule::TiledMatmul& schedule_;
  const schedule::Tile& tile_;
  const TilePlace& place_;
  const ir::Graph& graph_;
  Id id_;
  const ir::Node& node_;
  Size k_;
  std::vector<Name> stages_;
  std::optional<Name> barriers_;  ///< one for each stage, if boxes come
};

}  // namespace

Name multiply_tile(KernelBuilder& builder, const schedule::TiledMatmul& schedule, Id id,
                   const TilePlace& place) {
  return TileProduct(builder, schedule, id, place).run();
}

Name stage_right_operand(KernelBuilder& builder, const schedule::TiledMatmul& schedule, Id id) {
  const Side columns{schedule.tile.columns, builder.program.graph[id].shape[1]};
  return TileProduct(builder, schedule, id, {{columns, columns}}).stage_right();
}

}  // namespace jitfuse::kernel
