#include "schedule/matmul.h"

#include <algorithm>
#include <climits>
#include <ostream>

#include "ir/simplify.h"
#include "schedule/matmul_cost.h"
#include "schedule/rounding.h"
#include "schedule/survey.h"

namespace jitfuse::schedule {
namespace {

using Cores = Tile::Cores;

constexpr int kThreads = 256;  // those beyond one tile split K
constexpr int kLargest = 64;   // side of a tile of warps

/// `index` at the start of a run of `width` elements along `axis`, if it goes up by `step` in it.
std::optional<Size> at_runs(const Size& index, const Shape& shape, int axis, int width, int step) {
  std::vector<Size> at = axes_of(shape);
  const Size within = Size::variable(static_cast<int>(shape.size()), width);
  at[axis] = width * Size::variable(axis, quotient(shape[axis], width)) + within;
  const Size start = substitute(index, at) - step * within;
  return start.mentions(*within.atom()) ? std::nullopt : std::optional(start);
}

class MatmulScheduler {
 public:
  MatmulScheduler(const ir::Program& program, Id id, const DeviceProperties& device,
                  const History& history, Guards& guards)
      : program_(program),
        graph_(program.graph),
        device_(device),
        history_(history),
        guards_(guards),
        id_(id),
        node_(graph_[id]),
        dtype_(graph_[node_.operands[0]].dtype),
        row_axis_(static_cast<int>(node_.shape.size()) - 2),
        sizes_(guards.hints(node_.shape)),
        k_(guards.hint(part_of_k(graph_, node_))),
        coarse_(history.unsettled && !history.may_fix(product(node_.shape))) {}

  TiledMatmul run() {
    // Attention's bias seldom lies in memory as it is, and its length keeps changing.
    for (int side = attends(node_) ? 1 : 0; side < factors_of(node_); ++side) {
      choose_feed(side);
    }
    if (attends(node_)) {
      choose_for_attention();
    } else {
      choose_tile();
    }
    schedule_.tile.k_major = k_major_;
    choose_stores();
    return schedule_;
  }

  TiledMatmul as_layer(const Tile& tile) {
    choose_feed(1);
    schedule_.tile = tile;
    schedule_.tile.k_major = k_major_;
    schedule_.stages = 1;
    return schedule_;
  }

 private:
  /// One kernel serves all lengths.
  void choose_for_attention() {
    constexpr int kFragment = 16;
    Tile& tile = schedule_.tile = {cores_for(dtype_, /*tf32=*/false, device_)};
    tile.rows = std::min(kLargest, device_.max_threads / kWarp * kFragment);
    tile.columns = power_of_two(sizes_.back(), kFragment, 1 << 20);
    tile.depth =
        power_of_two(guards_.hint(graph_[node_.operands[2]].shape.back()), kFragment, 1 << 20);
    tile.k = tile.depth + tile.columns > 2 * kLargest ? kLargest / 2 : kLargest;
    schedule_.threads = tile.team();
  }

  void choose_tile() {
    schedule_.joins_batch = node_.indices.empty() &&
                            gains_by_joining(graph_[node_.operands[0]], k_major_[1], sizes_.back());
    if (device_.has_warpgroups && device_.copies_boxes && is_reduced(dtype_) &&
        choose_index_type(program_, guards_) == DType::U32) {
      boxes_ = {as_matrices(0), convolves(node_) ? as_images() : as_matrices(1)};
    }
    const Product product = describe();
    const Tiling tiling = best_tiling(product, device_, coarse_);
    if (!history_.exhausted) {
      guard_size_class(tiling, product);
    }
    const Tile& tile = schedule_.tile = tiling.tile;
    if (!tile.by_warpgroups) {
      choose_stages(product.blocks(tile));
      return;
    }
    schedule_.threads = tile.team();
    schedule_.stages =
        static_cast<int>(std::min<int64_t>(tiling.stages, divide_up(k_, tile.k) + 1 + tile.lag));
    schedule_.resident_blocks = tiling.resident_blocks;
    // Each block then finds the larger operand in the cache, where its neighbour has left it.
    schedule_.shares_rows =
        !product.joins_batch &&
        (coarse_ ? !history_.may_fix(node_.shape[row_axis_]) : product.rows >= product.columns);
    for (int side = 0; side < 2 && tile.is_read_by_cores(); ++side) {
      schedule_.feeds[side].boxed = boxes_[side];
    }
  }

  Product describe() const {
    Product product{.cores = cores_for(dtype_, node_.has(ir::Rounding::Tf32), device_),
                    .element = bytes(dtype_),
                    .batch = row_axis_ > 0 ? sizes_[0] : 1,
                    .rows = sizes_[row_axis_],
                    .columns = sizes_.back(),
                    .k = k_,
                    .joins_batch = schedule_.joins_batch};
    for (int side = 0; side < 2; ++side) {
      const TiledMatmul::Feed& feed = schedule_.feeds[side];
      product.factors[side] = {
          feed.vector_width * bytes(dtype_), boxes_[side].has_value(),
          side == 1 && feed.asynchronous && !layout_of(graph_[node_.operands[side]])};
    }
    for (Id id = id_ + 1; id < graph_.size(); ++id) {
      product.work += work_of(graph_[id]);
    }
    return product;
  }

  /// Guards that later results have about as many elements: as long as another tile would save less
  /// than a launch costs, it is not worth compiling.
  void guard_size_class(const Tiling& tiling, const Product& product) {
    constexpr double kTolerated = 2.4;  // microseconds
    constexpr double kToleratedShare = 1.15;
    const auto serves = [&](double factor) {
      const Product other = product.scaled(factor);
      return time_of(tiling, other, device_) <=
             kToleratedShare * time_of(best_tiling(other, device_), other, device_) + kTolerated;
    };
    guard_while(serves, ir::product(node_.shape), guards_);
  }

  void choose_stages(int64_t blocks) {
    constexpr int kMostStages = 6;         // more copies in flight hide no more latency
    constexpr int kStageBytes = 32 << 10;  // so that the ring fits shared memory
    Tile& tile = schedule_.tile;
    const int turn = (tile.cores == Cores::Plain ? 1 : 2) * kWidestAccess / bytes(dtype_);
    tile.splits = power_of_two(divide_up(k_, turn), std::max(1, kWarp / tile.team()),
                               std::max(1, std::min(kThreads, device_.max_threads) / tile.team()));
    schedule_.threads = tile.splits * tile.team();

    // Where blocks outnumber multiprocessors, several should fit on one.
    const int crowd = (coarse_ ? tile.rows == kLargest : blocks > device_.multiprocessors) ? 2 : 1;
    const int64_t across = int64_t{tile.rows + tile.columns} * bytes(dtype_);
    const int64_t room = device_.shared_bytes_per_block - tile.totals() * bytes(node_.dtype);
    const int64_t stage = std::min<int64_t>(kStageBytes / crowd, room / 3);
    const int least = std::max(tile.splits * turn, 2 * kWidestAccess / bytes(dtype_));
    tile.k = std::max(least, std::min(power_of_two(k_, 1, 1 << 20),
                                      static_cast<int>(std::bit_floor<uint64_t>(stage / across))));
    const int64_t fitting = room / (across * tile.k);
    schedule_.stages = static_cast<int>(std::min<int64_t>(
        {crowd > 1 ? kMostStages - 2 : kMostStages, divide_up(k_, tile.k) + 1, fitting}));
  }

  /// The axis that an operand has in common with the result, and that of its K.
  std::pair<int, int> axes_of_operand(int side) const {
    const int last = static_cast<int>(graph_[node_.operands[side]].shape.size()) - 1;
    return {last - 1 + side % 2, last - side % 2};
  }

  void choose_feed(int side) {
    const ir::Node& operand = graph_[node_.operands[side]];
    const auto [outer, inner] = axes_of_operand(side);
    const std::vector<Access> loads = loads_of(graph_, node_.operands[side], guards_);
    const auto largest = std::ranges::min_element(loads, {}, &Access::repeats);
    k_major_[side] = largest == loads.end() || largest->strides[outer] != 1;
    const int axis = k_major_[side] ? inner : outer;
    TiledMatmul::Feed& feed = schedule_.feeds[side];
    // Each narrower width would be one more kernel for a size that changes.
    const int divisor = history_.may_fix(operand.shape[axis]) ? 2 : kWidestAccess;
    int& width = feed.vector_width = kWidestAccess / bytes(dtype_);
    while (width > 1 && !guards_.divisible(operand.shape[axis], width)) {
      width = std::max(1, width / divisor);
    }
    constexpr int kNarrowestCopy = 4;
    const ir::Node& load = graph_[without_border(graph_, node_.operands[side], axis).inner];
    if (width * bytes(dtype_) < kNarrowestCopy || load.op != Op::Load ||
        !device_.has_async_copies()) {
      return;
    }
    const auto can_copy = [&](int count) {
      const auto start =
          count == 1 ? load.indices[0] : at_runs(load.indices[0], operand.shape, axis, count, 1);
      return start &&
             guards_.divisible(program_.buffers[load.buffer()].address + *start * bytes(dtype_),
                               int64_t{count} * bytes(dtype_));
    };
    feed.asynchronous = can_copy(width);
    if (!feed.asynchronous && bytes(dtype_) >= kNarrowestCopy && layout_of(load)) {
      feed = {.vector_width = 1, .asynchronous = can_copy(1)};  // as a slice of odd lines
    }
  }

  /// `boxed`, if all its lines are aligned. Sizes that rule that out add no guards.
  std::optional<Boxed> if_aligned(const ir::Node& load, const Size& innermost, Boxed boxed) {
    std::vector<Size> steps{program_.buffers[load.buffer()].address + boxed.offset * bytes(dtype_)};
    for (const Size& stride : boxed.strides) {
      steps.push_back(stride * bytes(dtype_));
    }
    const auto all = [&](const auto& test) { return std::ranges::all_of(steps, test); };
    const bool suits =
        innermost == 1 &&
        all([&](const Size& each) { return guards_.hint(each) % kWidestAccess == 0; }) &&
        all([&](const Size& each) { return guards_.divisible(each, kWidestAccess); }) &&
        std::ranges::all_of(boxed.strides, [&](const Size& each) { return guards_.less(0, each); });
    return suits ? std::optional(std::move(boxed)) : std::nullopt;
  }

  /// Where the batch is joined, the lines of one matrix must continue those of the last.
  std::optional<Boxed> as_matrices(int side) {
    const ir::Node& load = graph_[node_.operands[side]];
    const auto layout = layout_of(load);
    const bool joins = side == 1 && schedule_.joins_batch;
    if (!layout || (joins && !k_major_[1])) {
      return std::nullopt;
    }
    const auto [outer, inner] = axes_of_operand(side);
    const auto [along, across] = k_major_[side] ? std::pair(inner, outer) : std::pair(outer, inner);
    const Size& stride = layout->strides[across];
    const Size matrix = load.shape.size() > 2 ? layout->strides[0] : 0;
    Boxed boxed{layout->offset, {load.shape[along], load.shape[across], 1}, {stride, stride}};
    if (joins) {
      boxed.extents[1] = boxed.extents[1] * load.shape[0];
    } else if (matrix != 0) {
      boxed.extents[2] = load.shape[0];
      boxed.strides[1] = matrix;
    }
    return !joins || guards_.equal(matrix, stride * load.shape[across])
               ? if_aligned(load, layout->strides[along], std::move(boxed))
               : std::nullopt;
  }

  /// An axis that an image lacks, or along which it has one element, is given a pixel's stride.
  std::optional<Boxed> as_images() {
    const ir::Node& load = graph_[node_.operands[2]];
    const auto layout = layout_of(load);
    if (!layout || !k_major_[1]) {
      return std::nullopt;
    }
    const Size& channels = load.shape[1];
    Boxed boxed{layout->offset, {channels}};
    for (const int axis : load.shape.size() > 3 ? std::array{3, 2, 0} : std::array{2, -1, 0}) {
      boxed.extents.push_back(axis < 0 ? 1 : load.shape[axis]);
      boxed.strides.push_back(boxed.extents.back() == 1 ? channels : layout->strides[axis]);
    }
    const int64_t count = guards_.pin(channels);
    boxed.slides = slides_of(std::get<ir::Convolution>(node_.library->routine.kind), count,
                             guards_.pin(graph_[node_.operands[0]].shape.back()) / count,
                             std::get<int64_t>(node_.constant));
    return if_aligned(load, layout->strides[1], std::move(boxed));
  }

  void choose_stores() {
    // A scatter has no strides to follow.
    if (const ir::Store& store = program_.stores[0]; !puts(graph_[store.value].op)) {
      const auto at = domain_of(graph_, node_).coordinates_of(graph_[store.value].shape).value();
      const auto layout = ir::strided(substitute(offset_of(graph_, store), at), node_.shape);
      schedule_.stores_columns = layout && layout->strides[row_axis_] == 1;
    }
    Tile& tile = schedule_.tile;
    tile.totals_by_column = tile.by_warpgroups && schedule_.stores_columns;
    const int widest =
        tile.is_read_by_cores() ? 8 : 4;  // more leave too few threads to a small tile
    schedule_.stores_at_once = !tile.by_warpgroups                                         ? INT_MAX
                               : schedule_.resident_blocks == 2 && tile.is_read_by_cores() ? 8
                                                                                           : 4;
    const bool is_narrow = history_.may_fix(node_.shape.back()) && !schedule_.joins_batch &&
                           2 * sizes_.back() <= tile.columns;
    schedule_.repeats_stores =
        tile.by_warpgroups && !is_narrow && !has_unrepeatable_store(program_);
    int& width = schedule_.store_width;
    width = std::clamp(tile.rows * tile.columns / schedule_.threads, 1, widest);
    while (!guards_.divisible(node_.shape[row_axis_ + (schedule_.stores_columns ? 0 : 1)], width)) {
      width /= 2;
    }
  }

  const ir::Program& program_;
  const ir::Graph& graph_;
  const DeviceProperties& device_;
  const History& history_;
  Guards& guards_;
  TiledMatmul schedule_;
  Id id_;
  const ir::Node& node_;
  DType dtype_;
  int row_axis_;
  std::vector<int64_t> sizes_;
  int64_t k_;
  std::array<bool, 4> k_major_{true, true, true, true};
  std::array<std::optional<Boxed>, 2> boxes_;
  /// Its sizes keep changing, so it picks among few tiles, whose kernels may well exist already.
  bool coarse_;
};

}  // namespace

std::vector<Slide> slides_of(const ir::Convolution& convolution, int64_t channels, int64_t places,
                             int64_t width) {
  constexpr int kLine = 64;  // channels
  constexpr int kLongestStride = 8;
  constexpr int kFarthest = 127;  // from a corner of the image or of the window
  const size_t axes = convolution.stride.size();
  if (axes > 2 || channels % kLine != 0) {
    return {};
  }
  std::vector<Slide> slides(2);
  for (size_t at = 0; at < axes; ++at) {
    const size_t axis = axes - 1 - at;
    const int64_t length = at == 0 ? width : places / width;
    const int64_t dilation = length > 1 ? convolution.dilation[axis] : 1;
    if (convolution.stride[axis] > kLongestStride ||
        std::max(convolution.padding[axis], (length - 1) * dilation) > kFarthest) {
      return {};
    }
    slides[at] = {static_cast<int>(length), static_cast<int>(convolution.stride[axis]),
                  static_cast<int>(convolution.padding[axis]), static_cast<int>(dilation)};
  }
  return slides;
}

std::vector<Id> matmuls_of(const ir::Graph& graph) {
  std::vector<Id> ids = ir::natural_order(graph.size());
  std::erase_if(ids, [&](Id id) { return graph[id].op != Op::Matmul; });
  return ids;
}

const char* matmul_refusal(const Cohort& guest, bool depends) {
  return guest.domain || !depends ? "a matmul shares its kernel only with pointwise uses of it"
                                  : nullptr;
}

bool gains_by_joining(const ir::Node& left, bool right_is_k_major, int64_t columns) {
  constexpr int64_t kManyColumns = 1024;  // of which a last tile that is not full wastes few
  const Size batch = axes_of(left.shape)[0];
  return left.shape.size() > 2 && batch.atom() != nullptr && left.op == Op::Load &&
         !left.indices[0].mentions(*batch.atom()) && (right_is_k_major || columns < kManyColumns);
}

Bordered without_border(const ir::Graph& graph, Id operand, int axis) {
  const ir::Node& whole = graph[operand];
  Bordered found{operand};
  for (;;) {
    const ir::Node& node = graph[found.inner];
    if (node.op == Op::Narrow || node.op == Op::Widen) {
      found.inner = node.operands[0];
      continue;
    }
    const auto is_index = [&](Id id) { return graph[id].op == Op::Index; };
    if (node.op != Op::Where || graph[node.operands[0]].op != Op::Eq ||
        graph[node.operands[2]].op != Op::Constant ||
        graph[node.operands[2]].constant != ir::Number(0.0) ||
        !std::ranges::all_of(graph[node.operands[0]].operands, is_index)) {
      break;
    }
    const std::vector<Id>& sides = graph[node.operands[0]].operands;
    found.excess.push_back(graph[sides[0]].indices[0] - graph[sides[1]].indices[0]);
    found.inner = node.operands[1];
  }
  const bool suits =
      !found.excess.empty() && graph[found.inner].dtype == whole.dtype &&
      graph[found.inner].shape == whole.shape &&
      std::ranges::all_of(found.excess, [&](const Size& each) {
        return at_runs(each, whole.shape, axis, kWidestAccess / bytes(whole.dtype), 0).has_value();
      });
  return suits ? found : Bordered{operand};
}

std::array<int, 2> Tile::pitches() const {
  return totals_by_column ? std::array{1, rows + 4}
                          : std::array{columns + (by_warpgroups ? 8 : 4), 1};
}

int64_t Tile::parts() const {
  return !by_warpgroups ? 0
                        : (cores == Cores::Plain  ? 2
                           : cores == Cores::Tf32 ? 1
                                                  : 0) *
                              columns * k;
}

int Tile::team() const {
  if (by_warpgroups) {
    return 2 * rows * std::max(1, columns / 128);
  }
  if (depth > 0 || is_layer()) {
    return kWarp * rows / 16;
  }
  return cores == Cores::Plain ? rows * columns / 16
                               : kWarp * std::max(rows / 32, 1) * std::max(columns / 32, 1);
}

TiledMatmul schedule_matmul(const ir::Program& program, const DeviceProperties& device,
                            const History& history, Guards& guards) {
  return MatmulScheduler(program, matmuls_of(program.graph)[0], device, history, guards).run();
}

TiledMatmul schedule_layer(const ir::Program& program, Id id, const Tile& tile,
                           const DeviceProperties& device, const History& history, Guards& guards) {
  return MatmulScheduler(program, id, device, history, guards).as_layer(tile);
}

std::ostream& operator<<(std::ostream& out, const Tile& tile) {
  const bool is_plain = tile.cores == Cores::Plain;
  if (tile.is_layer()) {
    return out << "on tensor cores" << (is_plain ? " in three products" : "") << ", as [row "
               << tile.rows << ", column " << tile.used[0] << ", k " << tile.used[1] << "]";
  }
  const char* where = !tile.by_warpgroups ? (is_plain ? "plain cores" : "tensor cores")
                      : is_plain          ? "warpgroups in three products"
                                          : "warpgroups";
  return out << "on " << where << ", as [row " << tile.rows << ", column " << tile.columns << ", k "
             << tile.k << "]";
}

std::ostream& operator<<(std::ostream& out, const TiledMatmul& schedule) {
  return out << (schedule.tile.depth > 0 ? "attention " : "matmul ") << schedule.tile << " in "
             << schedule.stages << " stages, split " << schedule.tile.splits << " ways";
}

}  // namespace jitfuse::schedule
