#include "schedule/reduction.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ostream>

#include "ir/simplify.h"
#include "schedule/passes.h"
#include "support/tune.h"

namespace jitfuse::schedule {
namespace {

using ir::Size;
using Residence = Reduction::Residence;
using Span = Reduction::Span;

constexpr int kWarp = 32;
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
    const int64_t wanted = std::min({tune("FLIGHT", 64) / each, int64_t{tune("MOSTTILES", 16)},
                                     most_elements() / schedule_.lanes});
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
    s.ragged = widest > 1 && (rows_ == 1 || !guards_.divisible(length_, widest)) &&
               !guards_.less(length_, tune("RAGGED", 3) * widest);
    s.lanes = s.ragged ? widest : lanes_dividing(length_);
    const Size positions = quotient(length_, s.lanes);
    const int64_t count = size_class(positions, 1 << 17);
    // Neighbouring threads should cover whole sectors.
    const int sector = tune("SECTOR", 64) / (s.lanes * widest_);
    const int fewest = std::min(power_of_two(count, 1, kWarp), power_of_two(sector, 1, kWarp));
    const bool few_rows = guards_.less(rows_, int64_t{2} * device_.multiprocessors);
    // Two blocks of 256 threads with 64 elements each overlap better than one of 512 with 32.
    const bool long_and_narrow = rereads_ && widest_ <= 2 && count > 512 && resident_words_ == 1;
    const int64_t per_thread =
        few_rows
            ? 1
            : std::max(1, (long_and_narrow ? 128 : tune("ROWBYTES", 64)) / (s.lanes * widest_));
    const int64_t wanted = divide_up(count, std::min<int64_t>(per_thread, tune("MOSTTILES", 16)));
    if (rereads_) {
      s.reducers = power_of_two(wanted, fewest, tune("MOSTREDUCERS", 512));
      s.threads = std::max(s.reducers, tune("ROWTHREADS", 128));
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
    const int64_t each = s.lanes * survey_.streamed_bytes();
    const int64_t comfortable = std::min<int64_t>(tune("SHARED", s.ragged ? 64 : 32) * 1024,
                                                  device_.shared_bytes_per_block / 2);
    const int parts =
        power_of_two(divide_up(count * each, few_rows ? comfortable / 4 : comfortable), 1,
                     std::min(device_.largest_cluster, tune("CLUSTER", 16)));
    s.threads = s.reducers = tune("LONGTHREADS", 256);
    s.tiles = static_cast<int>(
        std::clamp<int64_t>(most_elements() / s.lanes / 2, 1, tune("LONGTILES", 2)));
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
    const Size units = quotient(rows_, s.lanes);
    const int widest_slots =
        power_of_two(tune("COLBYTES", 512) / (s.lanes * widest_), tune("COLMIN", 32), 64);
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
  /// All those blocks are resident at once, which a grid-wide sync needs.
  void split_across_grid(const Size& units, const Size& positions) {
    Reduction& s = schedule_;

    const int64_t least_per_part = int64_t{2} * s.reducers * s.tiles;
    const Size groups = ceil_quotient(units, s.slots());
    // Where no block waits for another, many groups can have twice the blocks, and divide more
    // evenly.
    const bool many = !rereads_ && guards_.less(device_.multiprocessors, groups);
    const int64_t resident = int64_t{rereads_ ? kResidentBlocks
                                     : many   ? 8
                                              : tune("RESIDENT", kResidentBlocks)} *
                             device_.multiprocessors;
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
