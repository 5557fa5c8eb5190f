#include "schedule/matmul.h"

#include <algorithm>
#include <cmath>
#include <ostream>

#include "ir/simplify.h"
#include "schedule/rounding.h"
#include "schedule/survey.h"

namespace jitfuse::schedule {
namespace {

using Cores = Tile::Cores;

constexpr int kThreads = 256;  // those beyond one tile split K
constexpr int kLargest = 64;  // side of a tile; a matmul that gains by larger ones is the library's
constexpr double kTolerated = 4000;  // cycles, which a launch takes too

class MatmulScheduler {
 public:
  MatmulScheduler(const ir::Program& program, const DeviceProperties& device,
                  const History& history, Guards& guards)
      : program_(program),
        graph_(program.graph),
        device_(device),
        guards_(guards),
        node_(graph_[find_matmul(graph_)]),
        dtype_(graph_[node_.operands[0]].dtype),
        row_axis_(static_cast<int>(node_.shape.size()) - 2),
        sizes_(guards.hints(node_.shape)),
        k_(guards.hint(part_of_k(graph_, node_))),
        is_last_(history.exhausted),
        coarse_(history.unsettled && !history.may_fix(product(node_.shape))) {}

  TiledMatmul run() {
    if (attends(node_)) {
      choose_for_attention();
    } else {
      schedule_.tile = best_tile(sizes_);
      if (!is_last_) {
        guard_size_class();
      }
      choose_stages();
    }
    const int last = static_cast<int>(graph_[node_.operands[0]].shape.size()) - 1;
    // Attention's bias seldom lies in memory as it is, and its length keeps changing.
    for (int side = attends(node_) ? 1 : 0; side < std::ssize(node_.operands); ++side) {
      choose_feed(side, last - 1 + side % 2, last - side % 2);
    }
    choose_stores();
    return schedule_;
  }

 private:
  /// One kernel serves all lengths.
  void choose_for_attention() {
    constexpr int kFragment = 16;
    Tile& tile = schedule_.tile = {cores()};
    tile.rows = std::min(kLargest, device_.max_threads / kWarp * kFragment);
    tile.columns = power_of_two(sizes_.back(), kFragment, 1 << 20);
    tile.depth =
        power_of_two(guards_.hint(graph_[node_.operands[2]].shape.back()), kFragment, 1 << 20);
    tile.k = tile.depth + tile.columns > 2 * kLargest ? kLargest / 2 : kLargest;
    schedule_.threads = tile.team();
  }

  /// Guards that later results have about as many elements: as long as another tile would save less
  /// than a launch costs, it is not worth compiling.
  void guard_size_class() {
    constexpr int kMostDoublings = 12;
    // Which axis will change is unknown, but a weight's seldom does.
    const int axis = row_axis_ > 0 && node_.shape[0] != 1 ? 0 : row_axis_;
    const auto reach = [&](double step) {
      double factor = step;
      for (int count = 1; count < kMostDoublings; ++count, factor *= step) {
        for (const int changed : {axis, row_axis_ > 0 ? row_axis_ + 1 : axis}) {
          std::vector<int64_t> sizes = sizes_;
          sizes[changed] =
              std::llround(std::ceil(static_cast<double>(sizes[changed]) * factor * step));
          if (cycles(schedule_.tile, sizes) > cycles(best_tile(sizes), sizes) + kTolerated) {
            return factor;
          }
        }
      }
      return factor;
    };
    const Size elements = product(node_.shape);
    const auto scaled = [&](double factor) {
      return std::llround(static_cast<double>(guards_.hint(elements)) * factor);
    };
    guards_.less(scaled(reach(2)), elements);
    guards_.less(elements, scaled(reach(0.5)));
  }

  Cores cores() const {
    return dtype_ == DType::F16            ? Cores::Half
           : dtype_ == DType::BF16         ? Cores::BFloat16
           : node_.has(ir::Rounding::Tf32) ? Cores::Tf32
                                           : Cores::Plain;
  }

  int64_t blocks(const Tile& tile, const std::vector<int64_t>& sizes) const {
    return (row_axis_ > 0 ? sizes[0] : 1) * divide_up(sizes[row_axis_], tile.rows) *
           divide_up(sizes.back(), tile.columns);
  }

  /// Small tiles fill the device, and large ones read the operands fewer times.
  double cycles(const Tile& tile, const std::vector<int64_t>& sizes) const {
    constexpr double kBytesToOne = 40;     // in a cycle, from the L2 cache to one multiprocessor
    constexpr double kBytesToEach = 30.3;  // if all read at once
    constexpr double kStartAndEnd = 300;   // cycles to fill the ring and to store
    constexpr double kPlainRate = 256;     // multiply-adds times bytes, in a cycle
    constexpr double kTensorRate = 2048;
    const double rate = (tile.cores == Cores::Plain ? kPlainRate : kTensorRate) / bytes(dtype_);
    const auto loaded = static_cast<double>(k_ * (tile.rows + tile.columns) * bytes(dtype_));
    const double one = loaded / kBytesToOne + kStartAndEnd +
                       static_cast<double>(k_ * tile.rows * tile.columns) / rate;
    return std::max(
        one * static_cast<double>(divide_up(blocks(tile, sizes), device_.multiprocessors)),
        loaded * static_cast<double>(blocks(tile, sizes)) /
            (kBytesToEach * device_.multiprocessors));
  }

  Tile best_tile(const std::vector<int64_t>& sizes) const {
    const int smallest = cores() == Cores::Plain ? 8 : 16;
    Tile best{cores(), smallest, smallest};
    for (int rows = smallest; rows <= kLargest; rows *= 2) {
      for (int columns = smallest; columns <= kLargest; columns *= 2) {
        if (const Tile tile{cores(), rows, columns};
            tile.team() <= device_.max_threads && (!coarse_ || rows == columns) &&
            cycles(tile, sizes) <
                cycles(best, sizes) + (coarse_ && rows == kLargest ? kTolerated / 2 : 0)) {
          best = tile;
        }
      }
    }
    return best;
  }

  void choose_stages() {
    constexpr int kMostStages = 6;         // more copies in flight hide no more latency
    constexpr int kStageBytes = 32 << 10;  // so that the ring fits shared memory
    Tile& tile = schedule_.tile;
    const int turn = (tile.cores == Cores::Plain ? 1 : 2) * kWidestAccess / bytes(dtype_);
    tile.splits = power_of_two(divide_up(k_, turn), std::max(1, kWarp / tile.team()),
                               std::max(1, std::min(kThreads, device_.max_threads) / tile.team()));
    schedule_.threads = tile.splits * tile.team();

    // Where blocks outnumber multiprocessors, several should fit on one.
    const int crowd =
        (coarse_ ? tile.rows == kLargest : blocks(tile, sizes_) > device_.multiprocessors) ? 2 : 1;
    const int64_t across = int64_t{tile.rows + tile.columns} * bytes(dtype_);
    const int64_t room = device_.shared_bytes_per_block -
                         int64_t{tile.splits} * tile.rows * tile.pitch() * bytes(node_.dtype);
    const int64_t stage = std::min<int64_t>(kStageBytes / crowd, room / 3);
    const int least = std::max(tile.splits * turn, 2 * kWidestAccess / bytes(dtype_));
    tile.k = std::max(least, std::min(power_of_two(k_, 1, 1 << 20),
                                      static_cast<int>(std::bit_floor<uint64_t>(stage / across))));
    const int64_t fitting = room / (across * tile.k);
    schedule_.stages = static_cast<int>(std::min<int64_t>(
        {crowd > 1 ? kMostStages - 2 : kMostStages, divide_up(k_, tile.k) + 1, fitting}));
  }

  /// The operand has the axis `outer` in common with the result, and its K along `inner`.
  void choose_feed(int side, int outer, int inner) {
    const ir::Node& operand = graph_[node_.operands[side]];
    const std::vector<Access> loads = loads_of(graph_, node_.operands[side], guards_);
    const auto largest = std::ranges::min_element(loads, {}, &Access::repeats);
    const bool k_major = schedule_.tile.k_major[side] =
        largest == loads.end() || largest->strides[outer] != 1;
    const int axis = k_major ? inner : outer;
    const int widest = kWidestAccess / bytes(dtype_);
    TiledMatmul::Feed& feed = schedule_.feeds[side];
    feed.vector_width = guards_.divisible(operand.shape[axis], widest) ? widest : 1;
    if (feed.vector_width == 1 || operand.op != Op::Load || !device_.has_async_copies()) {
      return;
    }
    const Size along = axes_of(operand.shape)[axis];
    const Size start = operand.indices[0] - along;
    feed.asynchronous =
        !start.mentions(*along.atom()) &&
        guards_.divisible(program_.buffers[operand.buffer()].address + start * bytes(dtype_),
                          kWidestAccess);
  }

  void choose_stores() {
    constexpr int kWidestVector = 4;  // wider stores leave too few threads to a tile
    // A scatter has no strides to follow.
    if (const ir::Store& store = program_.stores[0]; !puts(graph_[store.value].op)) {
      const auto at = domain_of(graph_, node_).coordinates_of(graph_[store.value].shape).value();
      const auto layout = ir::strided(substitute(offset_of(graph_, store), at), node_.shape);
      schedule_.stores_columns = layout && layout->strides[row_axis_] == 1;
    }
    const Tile& tile = schedule_.tile;
    int& width = schedule_.store_width;
    width = std::clamp(tile.rows * tile.columns / schedule_.threads, 1, kWidestVector);
    while (!guards_.divisible(node_.shape[row_axis_ + (schedule_.stores_columns ? 0 : 1)], width)) {
      width /= 2;
    }
  }

  const ir::Program& program_;
  const ir::Graph& graph_;
  const DeviceProperties& device_;
  Guards& guards_;
  TiledMatmul schedule_;
  const ir::Node& node_;
  DType dtype_;
  int row_axis_;
  std::vector<int64_t> sizes_;
  int64_t k_;
  bool is_last_;
  /// Its sizes keep changing, so it picks among few tiles, whose kernels may well exist already.
  bool coarse_;
};

}  // namespace

Id find_matmul(const ir::Graph& graph) {
  Id id = 0;
  while (graph[id].op != Op::Matmul) {
    ++id;
  }
  return id;
}

Size multiplications(const ir::Graph& graph) {
  const ir::Node& node = graph[find_matmul(graph)];
  return product(node.shape) * part_of_k(graph, node);
}

const char* matmul_refusal(const Cohort& guest, bool depends) {
  return guest.domain || !depends ? "a matmul shares its kernel only with pointwise uses of it"
                                  : nullptr;
}

int Tile::team() const {
  if (depth > 0) {
    return kWarp * rows / 16;
  }
  return cores == Cores::Plain ? rows * columns / 16
                               : kWarp * std::max(rows / 32, 1) * std::max(columns / 32, 1);
}

TiledMatmul schedule_matmul(const ir::Program& program, const DeviceProperties& device,
                            const History& history, Guards& guards) {
  return MatmulScheduler(program, device, history, guards).run();
}

std::ostream& operator<<(std::ostream& out, const Tile& tile) {
  return out << "on " << (tile.cores == Cores::Plain ? "plain" : "tensor") << " cores, as [row "
             << tile.rows << ", column " << tile.columns << ", k " << tile.k << "]";
}

std::ostream& operator<<(std::ostream& out, const TiledMatmul& schedule) {
  return out << (schedule.tile.depth > 0 ? "attention " : "matmul ") << schedule.tile << " in "
             << schedule.stages << " stages, split " << schedule.tile.splits << " ways";
}

}  // namespace jitfuse::schedule
