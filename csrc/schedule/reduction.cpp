#include "schedule/reduction.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ostream>

#include "ir/simplify.h"
#include "schedule/passes.h"

namespace jitfuse::schedule {
namespace {

using ir::Size;
using Residence = Reduction::Residence;
using Span = Reduction::Span;

/// The loads of each thread that cover the latency of memory.
constexpr int kBytesInFlight = 64;
constexpr int kMostTiles = 16;
/// What one thread may be given, because instructions cost compile time.
constexpr int64_t kMostInstructions = 6000;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The power of two at or above `value`, within limits.
int power_of_two(int64_t value, int least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(value, least, most))));
}

class Scheduler {
 public:
  Scheduler(const ir::Program& program, const Survey& survey, const DeviceProperties& device,
            const History& history, ir::Guards& guards)
      : survey_(survey),
        device_(device),
        history_(history),
        guards_(guards),
        rows_(survey.domain->rows()),
        length_(survey.domain->length()),
        widest_(widest_type(program, survey)) {
    const Domain& domain = *survey.domain;
    const std::vector<int> order = memory_order(domain.shape, survey.loads);
    for (const int axis : order) {
      (domain.is_reduced(axis) ? schedule_.reduced : schedule_.kept).push_back(axis);
    }
    schedule_.columns = !domain.is_reduced(order.back());
    const std::vector<Pass> passes = plan_passes(program, domain, guards);
    rereads_ = passes.size() > 1;
    for (const Pass& pass : passes) {
      int64_t words = 0;
      for (const Visit& visit : pass.handed_on) {
        words += std::max(1, bytes(program.graph[visit.node].dtype) / 4);
      }
      resident_words_ = std::max(resident_words_, words);
      for (const ir::Id id : pass.reductions) {
        accumulator_words_ += program.graph[id].op == ir::Op::Deviation ? 4 : 2;
      }
    }
  }

  Reduction run() {
    if (survey_.domain->scans) {
      schedule_scan();
    } else if (schedule_.columns) {
      schedule_columns();
    } else {
      schedule_rows();
    }
    return schedule_;
  }

 private:
  /// Whether the accumulators take so many registers that only half the usual blocks are resident.
  bool heavy() const {
    return schedule_.columns && !rereads_ && accumulator_words_ * schedule_.lanes > 16;
  }

  /// The most elements that a thread should work on at once.
  int64_t most_elements(int64_t registers = 32) const {
    return std::max<int64_t>(
        1, std::min(registers / resident_words_, kMostInstructions / survey_.instructions));
  }

  int widest_lanes() const {
    const auto most = static_cast<int>(std::bit_floor(static_cast<uint64_t>(most_elements())));
    return std::min(kWidestAccess / widest_, most);
  }

  int lanes_dividing(const Size& extent) {
    int lanes = history_.exhausted ? 1 : widest_lanes();
    while (!guards_.divisible(extent, lanes)) {
      lanes /= 2;
    }
    return lanes;
  }

  /// `size`, or after sizes have changed the next power of two, so that few kernels serve them
  /// all. Guards that later calls are about as large, up to `beyond`, from where all are alike.
  int64_t size_class(const Size& size, int64_t beyond) {
    if (!guards_.less(size, beyond)) {
      return guards_.hint(size);
    }
    const int64_t top = power_of_two(guards_.hint(size), 1, 1 << 30);
    if (!history_.exhausted) {
      guards_.less(top / 2, size);
      guards_.less(top, size);
    }
    return history_.unsettled ? top : guards_.hint(size);
  }

  /// Tiles that put about 64 bytes of each thread in flight, or as many as `count` positions fill.
  int tiles_for(int64_t count) const {
    const int64_t each = schedule_.lanes * std::max<int64_t>(survey_.streamed_bytes(), 1);
    const int64_t wanted =
        std::min({int64_t{kBytesInFlight} * (heavy() ? 2 : 1) / each, int64_t{kMostTiles},
                  most_elements(heavy() ? 64 : 32) / schedule_.lanes});
    return static_cast<int>(
        std::clamp<int64_t>(divide_up(count, schedule_.reducers), 1, std::max<int64_t>(wanted, 1)));
  }

  bool keep_in_registers(const Size& positions, int64_t count) {
    const int64_t tiles = divide_up(count, schedule_.reducers);
    if (history_.exhausted ||
        tiles * schedule_.lanes >
            most_elements(schedule_.reducers <= 256 && !schedule_.columns ? 64 : 32)) {
      return false;
    }
    schedule_.tiles = static_cast<int>(tiles);
    schedule_.residence = Residence::Registers;
    guards_.less(tiles * schedule_.reducers, positions);
    return true;
  }

  void schedule_rows() {
    Reduction& s = schedule_;
    const int widest = widest_lanes();
    // Ragged ends cost a few narrow accesses, which a short row feels more than half-wide ones.
    const bool uneven = rows_ == 1 || !guards_.divisible(length_, widest);
    s.ragged = widest > 1 && uneven &&
               !guards_.less(
                   length_,
                   int64_t{rows_ == 1 || guards_.divisible(length_, widest / 2) ? 16 : 3} * widest);
    s.lanes = s.ragged ? widest : lanes_dividing(length_);
    const Size positions = quotient(length_, s.lanes);
    const int64_t count = size_class(positions, 1 << 17);
    // Neighbouring threads should cover whole sectors.
    const int sector = (rereads_ || s.ragged ? 64 : 128) / (s.lanes * widest_);
    const int fewest = std::min(power_of_two(count, 1, kWarp), power_of_two(sector, 1, kWarp));
    const bool few_rows = guards_.less(rows_, int64_t{2} * device_.multiprocessors);
    // Two blocks of 256 threads with 64 elements each overlap better than one of 512 with 32.
    const bool long_and_narrow = rereads_ && widest_ <= 2 && count > 512 && resident_words_ == 1;
    const int64_t per_thread =
        few_rows ? 1 : std::max(1, (long_and_narrow ? 128 : kBytesInFlight) / (s.lanes * widest_));
    const int64_t wanted = divide_up(count, std::min<int64_t>(per_thread, kMostTiles));
    if (rereads_) {
      s.reducers = power_of_two(wanted, fewest, 512);
      s.threads = std::max(s.reducers, 128);
      if (keep_in_registers(positions, count) ||
          keep_in_shared_memory(positions, count, few_rows)) {
        return;
      }
    }
    s.threads = 256;
    s.reducers = power_of_two(wanted, fewest, s.threads);
    s.tiles = tiles_for(count);
    split_across_grid(rows_, positions);
  }

  /// Spreads a row over a cluster until a few blocks fit on a multiprocessor, so that one loads
  /// while another computes.
  bool keep_in_shared_memory(const Size& positions, int64_t count, bool few_rows) {
    Reduction& s = schedule_;
    const int64_t each = int64_t{s.lanes} * survey_.streamed_bytes();
    const int64_t comfortable =
        std::min<int64_t>((s.ragged ? 64 : 32) << 10, device_.shared_bytes_per_block / 2);
    const int parts =
        power_of_two(divide_up(count * each, few_rows ? comfortable / 4 : comfortable), 1,
                     device_.largest_cluster);
    s.threads = s.reducers = 256;
    s.tiles = static_cast<int>(std::clamp<int64_t>(most_elements() / s.lanes / 2, 1, 2));
    const int64_t grain = int64_t{parts} * s.threads * s.tiles;
    const int64_t most =
        device_.shared_bytes_per_block * 3 / 4 / std::max<int64_t>(each, 1) * parts / grain * grain;
    if (each == 0 || !device_.has_async_copies() || history_.exhausted ||
        guards_.less(most, positions)) {
      return false;
    }
    s.residence = Residence::SharedMemory;
    s.span = parts > 1 ? Span::Cluster : Span::Block;
    s.parts = parts;
    return true;
  }

  void schedule_columns() {
    Reduction& s = schedule_;
    s.lanes = lanes_dividing(rows_);
    s.lanes = heavy() && accumulator_words_ > 4 ? std::min(s.lanes, 4) : s.lanes;
    const Size units = quotient(rows_, s.lanes);
    // Few rows to a block leave little for the last block to merge, and may make splitting
    // needless.
    const int64_t filling = int64_t{2} * kResidentBlocks * device_.multiprocessors;
    const bool plenty = !guards_.less(units, filling * 7) && guards_.less(units, filling * 14);
    const int widest_slots =
        heavy() && s.lanes >= 4
            ? 16
            : power_of_two((plenty ? 128 : 256) / (int64_t{s.lanes} * widest_), 8, 64);
    const int slots = power_of_two(size_class(units, widest_slots), 1, widest_slots);
    const int64_t count = size_class(length_, 1024);
    s.reducers = power_of_two(divide_up(count, 4), 1, s.threads / slots);
    if (rereads_) {
      const int usual = s.reducers;
      const int64_t most_tiles = std::max<int64_t>(most_elements() / s.lanes, 1);
      s.reducers = std::max(usual, power_of_two(divide_up(count, most_tiles), 1, kWarp));
      if (keep_in_registers(length_, count)) {
        return;
      }
      s.reducers = usual;
    }
    s.tiles = tiles_for(count);
    split_across_grid(units, length_);
  }

  /// Gives each group of rows several blocks, if there are too few groups to fill the device.
  /// With a second pass all those blocks are resident at once, which its grid-wide sync needs.
  void split_across_grid(const Size& units, const Size& positions) {
    Reduction& s = schedule_;

    const int64_t least_per_part = int64_t{2} * s.reducers * s.tiles;
    const Size groups = ceil_quotient(units, s.slots());
    int64_t resident = kResidentBlocks;
    if (heavy()) {
      resident = 2;
    } else if (!rereads_ && s.columns && s.lanes > 1) {
      resident = 3;  // fewer parts have less to merge
    } else if (!rereads_ && s.lanes == 1 && guards_.less(device_.multiprocessors, groups)) {
      resident = 8;  // narrow loads need more threads, and without a sync nothing limits them
    }
    resident *= device_.multiprocessors;
    if (!guards_.less(resident, 2 * groups) && !guards_.less(positions, 4 * least_per_part)) {
      s.span = Span::Grid;
      s.parts =
          Size::opaque(minimum(quotient(resident, groups), quotient(positions, least_per_part)), 2);
    }
  }

  /// A running sum takes its row in order, a step at a time.
  void schedule_scan() {
    Reduction& s = schedule_;
    s.columns = s.columns && !guards_.less(rows_, int64_t{kWarp} * device_.multiprocessors);
    s.threads = s.columns ? 64 : 256;
    if (!s.columns) {
      s.lanes = lanes_dividing(length_);
      s.reducers = power_of_two(size_class(quotient(length_, s.lanes), s.threads), 1, s.threads);
    }
  }

  const Survey& survey_;
  const DeviceProperties& device_;
  const History& history_;
  ir::Guards& guards_;
  Size rows_;
  Size length_;
  int widest_;
  bool rereads_ = false;
  int64_t resident_words_ = 1;  ///< registers that an element takes between two passes
  int64_t accumulator_words_ = 0;
  Reduction schedule_;
};

}  // namespace

Reduction schedule_reduction(const ir::Program& program, const Survey& survey,
                             const DeviceProperties& device, const History& history,
                             ir::Guards& guards) {
  return Scheduler(program, survey, device, history, guards).run();
}

std::ostream& operator<<(std::ostream& out, const Reduction& s) {
  constexpr std::array kResidences = {" in registers", " in shared memory", ""};
  constexpr std::array kSpans = {"", " across a cluster", " across the grid"};
  return out << (s.ragged ? "ragged " : "") << (s.columns ? "columns" : "rows")
             << kResidences[static_cast<size_t>(s.residence)] << kSpans[static_cast<size_t>(s.span)]
             << ", as [tile " << s.tiles << ", reducer " << s.reducers << ", lane " << s.lanes
             << "], " << s.slots() << " to a block";
}

}  // namespace jitfuse::schedule
