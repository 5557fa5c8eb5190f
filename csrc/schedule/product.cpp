#include "schedule/product.h"

#include <algorithm>
#include <ostream>

#include "ir/simplify.h"
#include "schedule/rounding.h"
#include "schedule/survey.h"

namespace jitfuse::schedule {
namespace {

using ir::DType;
using ir::Size;
using Cores = Tile::Cores;

constexpr int kThreads = 256;

class Scheduler {
 public:
  Scheduler(const ir::Program& program, const DeviceProperties& device, ir::Guards& guards)
      : program_(program),
        graph_(program.graph),
        device_(device),
        guards_(guards),
        node_(graph_[find_product(graph_)]),
        dtype_(graph_[node_.operands[0]].dtype),
        row_axis_(static_cast<int>(node_.shape.size()) - 2),
        sizes_(guards.hints(node_.shape)),
        depth_(guards.hint(graph_[node_.operands[0]].shape.back())) {}

  TiledProduct run(const History& history) {
    if (!history.exhausted) {
      guard_size_class();
    }
    choose_tile();
    choose_stages();

    choose_feed(0, row_axis_, row_axis_ + 1);
    choose_feed(1, row_axis_ + 1, row_axis_);
    choose_stores();
    return schedule_;
  }

 private:
  /// The tile suits results of up to four times as many elements, or as few.
  void guard_size_class() {
    const Size elements = product(node_.shape);
    int64_t top = 1 << 12;
    while (top < guards_.hint(elements)) {
      top *= 4;
    }
    guards_.less(top, elements);
    if (top > 1 << 12) {
      guards_.less(top / 4, elements);
    }
  }

  Cores cores() const {
    return dtype_ == DType::F16    ? Cores::Half
           : dtype_ == DType::BF16 ? Cores::BFloat16
           : node_.tag == 1        ? Cores::Tf32
                                   : Cores::Plain;
  }

  int64_t blocks(const Tile& tile) const {
    return (row_axis_ > 0 ? sizes_[0] : 1) * divide_up(sizes_[row_axis_], tile.rows) *
           divide_up(sizes_.back(), tile.columns);
  }

  /// Small tiles fill the device, and large ones read the operands fewer times.
  double cycles(const Tile& tile) const {
    constexpr double kBytesToOne = 40;  // in a cycle, from the L2 cache to one multiprocessor
    constexpr double kBytesToAll = 4000;
    constexpr double kStartAndEnd = 300;
    const double rate = (tile.cores == Cores::Plain ? 256.0 : 2048.0) / bytes(dtype_);
    const auto loaded = static_cast<double>(depth_ * (tile.rows + tile.columns) * bytes(dtype_));
    const double one = loaded / kBytesToOne + kStartAndEnd +
                       static_cast<double>(depth_ * tile.rows * tile.columns) / rate;
    return std::max(one * static_cast<double>(divide_up(blocks(tile), device_.multiprocessors)),
                    loaded * static_cast<double>(blocks(tile)) / kBytesToAll);
  }

  void choose_tile() {
    constexpr int kLargest = 64;
    const int smallest = cores() == Cores::Plain ? 8 : 16;
    Tile& best = schedule_.tile = {cores(), smallest, smallest};
    for (int rows = smallest; rows <= kLargest; rows *= 2) {
      for (int columns = smallest; columns <= kLargest; columns *= 2) {
        if (const Tile tile{cores(), rows, columns};
            tile.team() <= device_.max_threads && cycles(tile) < cycles(best)) {
          best = tile;
        }
      }
    }
  }

  void choose_stages() {
    constexpr int kMostStages = 6;
    constexpr int kStageBytes = 32 << 10;
    Tile& tile = schedule_.tile;
    const int turn = (tile.cores == Cores::Plain ? 1 : 2) * kWidestAccess / bytes(dtype_);
    tile.splits = power_of_two(divide_up(depth_, turn), std::max(1, kWarp / tile.team()),
                               std::max(1, std::min(kThreads, device_.max_threads) / tile.team()));
    schedule_.threads = tile.splits * tile.team();

    // Where blocks outnumber multiprocessors, several should fit on one.
    const int crowd = blocks(tile) > device_.multiprocessors ? 2 : 1;
    const int64_t across = int64_t{tile.rows + tile.columns} * bytes(dtype_);
    const int64_t room = device_.shared_bytes_per_block -
                         int64_t{tile.splits} * tile.rows * tile.pitch() * bytes(node_.dtype);
    const int64_t stage = std::min<int64_t>(kStageBytes / crowd, room / 3);
    const int least = std::max(tile.splits * turn, 2 * kWidestAccess / bytes(dtype_));
    tile.depth =
        std::max(least, std::min(power_of_two(depth_, 1, 1 << 20),
                                 static_cast<int>(std::bit_floor<uint64_t>(stage / across))));
    const int64_t fitting = room / (across * tile.depth);
    schedule_.stages = static_cast<int>(std::min<int64_t>(
        {crowd > 1 ? kMostStages - 2 : kMostStages, divide_up(depth_, tile.depth) + 1, fitting}));
  }

  /// The operand has the axis `outer` in common with the result, and its terms along `inner`.
  void choose_feed(int side, int outer, int inner) {
    const ir::Node& operand = graph_[node_.operands[side]];
    const std::vector<Access> loads = loads_of(graph_, node_.operands[side], guards_);
    const auto largest = std::ranges::min_element(loads, {}, &Access::repeats);
    const bool along_depth = schedule_.tile.along_depth[side] =
        largest == loads.end() || largest->strides[outer] != 1;
    const int axis = along_depth ? inner : outer;
    const int widest = kWidestAccess / bytes(dtype_);
    TiledProduct::Feed& feed = schedule_.feeds[side];
    feed.lanes = guards_.divisible(operand.shape[axis], widest) ? widest : 1;
    if (feed.lanes == 1 || operand.op != ir::Op::Load || !device_.has_async_copies()) {
      return;
    }
    const auto layout = ir::strided(operand.indices[0], operand.shape);
    const Size start = operand.indices[0] - axes_of(operand.shape)[axis];
    feed.asynchronous =
        layout && layout->strides[axis] == 1 &&
        guards_.divisible(program_.buffers[operand.tag].address + start * bytes(dtype_),
                          kWidestAccess);
  }

  void choose_stores() {
    constexpr int kMostLanes = 4;
    const ir::Store& store = program_.stores[0];
    const auto at = domain_of(graph_, node_).coordinates_of(graph_[store.value].shape).value();
    const Size offset = substitute(offset_of(graph_, store), at);
    const auto layout = ir::strided(offset, node_.shape);
    schedule_.stores_columns = layout && layout->strides[row_axis_] == 1;
    const Tile& tile = schedule_.tile;
    int& lanes = schedule_.store_lanes;
    lanes = std::clamp(tile.rows * tile.columns / schedule_.threads, 1, kMostLanes);
    while (!guards_.divisible(node_.shape[row_axis_ + (schedule_.stores_columns ? 0 : 1)], lanes)) {
      lanes /= 2;
    }
  }

  const ir::Program& program_;
  const ir::Graph& graph_;
  const DeviceProperties& device_;
  ir::Guards& guards_;
  TiledProduct schedule_;
  const ir::Node& node_;
  DType dtype_;
  int row_axis_;
  std::vector<int64_t> sizes_;
  int64_t depth_;
};

}  // namespace

ir::Id find_product(const ir::Graph& graph) {
  ir::Id id = 0;
  while (graph[id].op != ir::Op::Contract) {
    ++id;
  }
  return id;
}

int Tile::team() const {
  return cores == Cores::Plain ? rows * columns / 16
                               : kWarp * std::max(rows / 32, 1) * std::max(columns / 32, 1);
}

TiledProduct schedule_product(const ir::Program& program, const DeviceProperties& device,
                              const History& history, ir::Guards& guards) {
  return Scheduler(program, device, guards).run(history);
}

std::ostream& operator<<(std::ostream& out, const TiledProduct& schedule) {
  const Tile& tile = schedule.tile;
  return out << "product on " << (tile.cores == Cores::Plain ? "plain" : "tensor")
             << " cores, as [row " << tile.rows << ", column " << tile.columns << ", depth "
             << tile.depth << "] in " << schedule.stages << " stages, split " << tile.splits
             << " ways";
}

}  // namespace jitfuse::schedule
