#include "schedule/transpose.h"

#include <algorithm>
#include <ostream>

#include "support/text.h"

namespace jitfuse::schedule {
namespace {

/// Below this the strided reads hit the cache, and a tile gains nothing.
constexpr int64_t kFewestElements = 1 << 14;
constexpr int64_t kShortestSide = 16;
/// From here on a tile of 64, whose rows are longer runs of memory, wastes little at the edges.
constexpr int64_t kRoomySide = 256;
constexpr int kWidestVector = 8;  // a warp then reads four whole rows of a tile of 64
/// The tiles of so many loads fit into the shared memory that every GPU has.
constexpr size_t kMostLoads = 3;
/// A thread has up to 16 elements of a tile. With more instructions for each, it would run out of
/// registers, and a few strided loads are the least of its work.
constexpr int64_t kMostForTile = 256;

bool is_transposed(const Access& load, int read_axis, int written_axis) {
  return load.repeats == 1 && load.strides[read_axis] < load.strides[written_axis];
}

/// A load in a branch, or behind an index, cannot be made ahead of time.
bool is_unconditional(const ir::Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Concat || graph[id].op == Op::Gather || puts(graph[id].op)) {
      return false;
    }
  }
  return true;
}

bool contains(const std::vector<int>& axes, int axis) {
  return std::ranges::find(axes, axis) != axes.end();
}

}  // namespace

std::optional<Transpose> schedule_transpose(const ir::Program& program, const Survey& survey,
                                            const DeviceProperties& device, const History& history,
                                            Guards& guards) {
  const ir::Store& first = program.stores[0];
  const Shape& shape = program.graph[first.value].shape;
  const bool alike = std::ranges::all_of(program.stores, [&](const ir::Store& s) {
    return program.graph[s.value].shape == shape && s.order == first.order;
  });
  std::vector<int> order = first.order;
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  if (survey.domain || !alike || order.size() < 2 || history.exhausted ||
      survey.instructions > kMostForTile || !is_unconditional(program.graph)) {
    return std::nullopt;
  }
  for (const Access& load : survey.loads) {
    const std::vector<int> own = memory_order(shape, {&load, 1});
    if (!is_transposed(load, own.back(), order.back())) {
      continue;
    }
    // The two groups take turns to grow outward, each until it meets the other.
    Transpose schedule{{order.back()}, {own.back()}};
    for (size_t depth = 1; depth < order.size(); ++depth) {
      const auto grow = [&](std::vector<int>& group, const std::vector<int>& axes,
                            const std::vector<int>& other) {
        if (const int axis = axes[axes.size() - 1 - depth];
            group.size() == depth && !contains(other, axis)) {
          group.insert(group.begin(), axis);
        }
      };
      grow(schedule.written, order, schedule.read);
      grow(schedule.read, own, schedule.written);
    }
    std::ranges::copy_if(order, std::back_inserter(schedule.outer), [&](int axis) {
      return !contains(schedule.written, axis) && !contains(schedule.read, axis);
    });
    const Size read = product(shape, schedule.read);
    const Size written = product(shape, schedule.written);
    if (guards.less(product(shape), kFewestElements) || guards.less(read, kShortestSide) ||
        guards.less(written, kShortestSide)) {
      return std::nullopt;
    }
    schedule.swizzled = device.swizzles;
    const int width = !device.swizzles
                          ? 1
                          : std::min(kWidestVector, kWidestAccess / widest_type(program, survey));
    const bool roomy =
        width >= 4 && !guards.less(read, kRoomySide) && !guards.less(written, kRoomySide);
    schedule.side = std::min(width == kWidestVector || roomy ? 64 : 32, device.max_threads);
    schedule.threads = std::min(4 * schedule.side, device.max_threads);
    schedule.read_width = guards.divisible(read, width) ? width : 1;
    schedule.written_width = guards.divisible(written, width) ? width : 1;
    return schedule;
  }
  return std::nullopt;
}

std::vector<Visit> transposed_loads(const ir::Program& program, const Transpose& schedule,
                                    const Guards& guards) {
  std::vector<Visit> visits;
  for (const Access& load : survey(program, guards).loads) {
    if (visits.size() < kMostLoads &&
        is_transposed(load, schedule.read.back(), schedule.written.back())) {
      visits.push_back(load.visit);
    }
  }
  return visits;
}

std::ostream& operator<<(std::ostream& out, const Transpose& schedule) {
  return out << "transposing " << schedule.side << " x " << schedule.side << " tiles, read along ("
             << join(schedule.read) << ") and written along (" << join(schedule.written) << ')';
}

}  // namespace jitfuse::schedule
