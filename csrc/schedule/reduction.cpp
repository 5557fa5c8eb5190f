#include "schedule/reduction.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ostream>

#include "ir/simplify.h"
#include "schedule/passes.h"
#include "schedule/rounding.h"

namespace jitfuse::schedule {
namespace {

using Residence = Reduction::Residence;
using Span = Reduction::Span;

constexpr int kFewestThreads = 128;  // smaller blocks cannot fill a multiprocessor
constexpr int kResidentBlocks = kResidentThreads / kUsualThreads;
/// The loads of each thread that cover the latency of memory.
constexpr int kBytesInFlight = 64;
/// The registers for a thread's elements, with many threads on a multiprocessor and with few.
constexpr int kUsualWords = 32;
constexpr int kMostWords = 64;
constexpr int kSector = 32;  // bytes
constexpr int kLine = 128;
constexpr int64_t kFewElements = 1 << 20;  // elements, which move in a few microseconds

class ReductionScheduler {
 public:
  ReductionScheduler(const ir::Program& program, const Survey& survey,
                     const DeviceProperties& device, const History& history, Guards& guards)
      : survey_(survey),
        device_(device),
        history_(history),
        guards_(guards),
        rows_(survey.domain->rows()),
        length_(survey.domain->length()),
        widest_(widest_type(program, survey)),
        footprint_(footprint_of(program, *survey.domain, guards)),
        rereads_(footprint_.passes > 1),
        deviates_(
            std::ranges::any_of(ir::natural_order(program.graph.size()),
                                [&](Id id) { return program.graph[id].op == Op::Deviation; })),
        coarse_(is_coarse()),
        crowded_(is_crowded()),
        thin_(crowded_ || spreads_thinly()),
        schedule_(rows_in_memory_order(survey)) {}

  Reduction run() {
    schedule_.threads = capped(schedule_.threads);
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
  int capped(int threads) const { return std::min(threads, device_.max_threads); }

  /// Whether the problem changes from call to call, and is so small that another kernel would take
  /// longer to compile than it could ever save.
  bool is_coarse() const {
    return history_.unsettled && !history_.may_fix(rows_ * length_) &&
           guards_.less(rows_ * length_, kFewElements);
  }

  bool is_loose(const Size& size) const { return coarse_ && !history_.may_fix(size); }

  /// Whether each thread should take one element at a time, because there are too few to fill the
  /// device otherwise, and each is too much work for a few blocks to end soon.
  bool spreads_thinly() const {
    constexpr int kElementsToFill = 4 * kResidentThreads;
    return survey_.work >= kLaborious &&
           (coarse_ ||
            guards_.less(rows_ * length_, int64_t{kElementsToFill} * device_.multiprocessors));
  }

  /// Whether the loads of one element already fill a thread's registers, as those of components do.
  bool is_crowded() const {
    int64_t loaded = 0;
    for (const Access& load : survey_.loads) {
      loaded += survey_.domain->varies({&load.offset, 1}) ? load.bytes : 0;
    }
    return !rereads_ && loaded > int64_t{4} * kUsualWords;
  }

  /// The registers that a thread needs for its rows themselves.
  int64_t words_of_rows() const {
    return (footprint_.accumulator_words + footprint_.row_words) * schedule_.own_rows();
  }

  /// Whether the rows take so many registers that only half the usual blocks are resident.
  bool heavy() const {
    return schedule_.columns &&
           (footprint_.accumulator_words * schedule_.vector_width > kUsualWords / 2 ||
            (rereads_ && words_of_rows() > kUsualWords));
  }

  /// The most elements that a thread should work on at once.
  int64_t most_elements(int64_t registers = kUsualWords) const {
    return std::max<int64_t>(
        1, std::min(registers / footprint_.kept_words, kMostUnrolled / survey_.instructions));
  }

  int widest_vector() const {
    const auto most = static_cast<int>(std::bit_floor(static_cast<uint64_t>(most_elements())));
    return thin_ ? 1 : std::min(kWidestAccess / widest_, most);
  }

  int width_dividing(const Size& extent) {
    int width =
        history_.exhausted || (!schedule_.columns && is_loose(extent)) ? 1 : widest_vector();
    while (!guards_.divisible(extent, width)) {
      width /= 2;
    }
    return width;
  }

  /// Positive if the problem is not small once `size`, one of its factors, is rounded up to `top`.
  Size padded(const Size& size, int64_t top) const {
    return rows_ * length_ * top - size * kFewElements;
  }

  /// `size`, or after sizes have changed the next power of two, so that few kernels serve them
  /// all. Guards that later calls are about as large, up to `beyond`, from where all are alike.
  int64_t size_class(const Size& size, int64_t beyond) {
    if (!guards_.less(size, beyond)) {
      return guards_.hint(size);
    }
    if (is_loose(size) && !guards_.less(kUsualThreads, size)) {
      // Threads past the end of a short row cost less than those with an element.
      constexpr int kTiny = kWarp / 4;
      return guards_.exceeded(kTiny, size, padded(size, kUsualThreads / 4)) ? kUsualThreads : kTiny;
    }
    const int64_t top = power_of_two(guards_.hint(size), 1, 1 << 30);
    if (!history_.exhausted) {
      guards_.exceeded(top / 2, size, padded(size, top));
      guards_.less(top, size);
    }
    return history_.unsettled ? top : guards_.hint(size);
  }

  /// The unroll that puts `kBytesInFlight` of each thread in flight, if `count` positions fill it.
  int unroll_for(int64_t count) const {
    if (thin_) {
      return 1;
    }
    const int64_t each = schedule_.vector_width * std::max<int64_t>(survey_.streamed_bytes(), 1);
    const int64_t wanted =
        std::min({int64_t{kBytesInFlight} * (heavy() ? 2 : 1) / each, int64_t{kMostUnroll},
                  most_elements(heavy() ? kMostWords : kUsualWords) / schedule_.vector_width});
    return static_cast<int>(
        std::clamp<int64_t>(divide_up(count, schedule_.reducers), 1, std::max<int64_t>(wanted, 1)));
  }

  /// Takes a smaller unroll, or up to `spare_warps` fewer warps, if whole steps then overshoot
  /// `count` positions notably less. What lies past the end costs arithmetic and shared memory.
  void fit_steps(int64_t count, int spare_warps) {
    constexpr int kNotable = 3;  // percent
    Reduction& s = schedule_;
    const auto covered = [&](int64_t step) { return divide_up(count, step) * step; };
    const int most_unroll = s.unroll;
    const int most_reducers = s.reducers;
    for (int unroll = most_unroll; 2 * unroll >= most_unroll; --unroll) {
      for (int warps = 0; warps <= spare_warps; ++warps) {
        const int reducers = most_reducers - warps * kWarp;
        if (covered(int64_t{unroll} * reducers) * (100 + kNotable) <
            covered(int64_t{s.unroll} * s.reducers) * 100) {
          s.threads = s.slots() * reducers;
          s.reducers = reducers;
          s.unroll = unroll;
        }
      }
    }
  }

  bool keep_in_registers(const Size& positions, int64_t count) {
    const int64_t unroll = divide_up(count, schedule_.reducers);
    if (history_.exhausted ||
        unroll * schedule_.vector_width >
            most_elements(schedule_.reducers <= kUsualThreads && !schedule_.columns
                              ? kMostWords
                              : kUsualWords)) {
      return false;
    }
    schedule_.unroll = static_cast<int>(unroll);
    schedule_.residence = Residence::Registers;
    guards_.less(unroll * schedule_.reducers, positions);
    return true;
  }

  /// Ragged ends cost a few narrow accesses, which a short row feels more than half-wide ones.
  bool gains_by_ragged_ends(int widest) {
    constexpr int kAccessesAgainstHalfWide = 16;
    constexpr int kAccessesAgainstNarrow = 3;
    if (widest == 1 || is_loose(length_) || (rows_ != 1 && guards_.divisible(length_, widest))) {
      return false;
    }
    const bool half_wide = rows_ == 1 || guards_.divisible(length_, widest / 2);
    return !guards_.less(
        length_, int64_t{half_wide ? kAccessesAgainstHalfWide : kAccessesAgainstNarrow} * widest);
  }

  /// Whether all that streams by has its rows whole accesses apart, whatever their length.
  bool are_rows_aligned() const {
    const Reduction& s = schedule_;
    const auto is_aligned = [&](const Access& load) {
      return !load.streams() || std::ranges::all_of(s.kept, [&](int axis) {
        return load.strides[axis] % s.vector_width == 0;
      });
    };
    return !s.kept.empty() && s.reduced.size() == 1 && !footprint_.stores_elements &&
           guards_.hint(length_) % s.vector_width != 0 &&
           std::ranges::all_of(survey_.loads, is_aligned);
  }

  void schedule_rows() {
    constexpr int kLongestClass = 1 << 17;  // no cluster holds more accesses
    constexpr int kShortRow = 1024;         // more threads would not end it much sooner
    Reduction& s = schedule_;
    s.ragged = gains_by_ragged_ends(widest_vector());
    s.vector_width = s.ragged ? widest_vector() : width_dividing(length_);
    s.cropped = s.ragged && are_rows_aligned();
    const int access = s.vector_width * widest_;
    const Size positions = quotient(length_, s.vector_width);
    const int64_t count = size_class(positions, kLongestClass);
    // Neighbouring threads should cover whole sectors.
    const int neighbours = (rereads_ || s.ragged ? 2 * kSector : kLine) / access;
    const int fewest = power_of_two(std::min<int64_t>(count, neighbours), 1, kWarp);
    const bool few_rows =
        is_loose(rows_) ||
        !guards_.exceeded(int64_t{2} * device_.multiprocessors - 1, rows_, length_ - kShortRow);
    // Two blocks of 256 threads with 64 elements each overlap better than one of 512 with 32.
    const bool long_and_narrow =
        rereads_ && widest_ <= 2 && count > kMostThreads && footprint_.kept_words == 1;
    const int64_t per_thread =
        few_rows || thin_ ? 1 : std::max(1, kBytesInFlight * (long_and_narrow ? 2 : 1) / access);
    const int64_t wanted = divide_up(count, std::min<int64_t>(per_thread, kMostUnroll));
    if (rereads_) {
      for (s.reducers = power_of_two(wanted, fewest, capped(kMostThreads));
           s.reducers <= capped(kMostThreads); s.reducers *= 2) {
        s.threads = std::max(s.reducers, capped(kFewestThreads));
        if (keep_in_registers(positions, count)) {
          return;
        }
      }
      if (keep_in_shared_memory(positions, count, few_rows)) {
        return;
      }
    }
    s.threads = capped(kUsualThreads);
    s.reducers = power_of_two(wanted, fewest, s.threads);
    if (crowded_ && !few_rows) {  // each of its many sums takes longer the more threads share it
      s.threads = capped(kFewestThreads);
      s.reducers = std::min(s.reducers, kWarp);
      s.resident_blocks = widest_ > 4 ? 2 : 3;
    }
    s.unroll = unroll_for(count);
    fit_steps(count, 0);
    split_across_grid(rows_, positions);
  }

  /// Spreads a row over a cluster until a few blocks fit on a multiprocessor, so that one loads
  /// while another computes.
  bool keep_in_shared_memory(const Size& positions, int64_t count, bool few_rows) {
    constexpr int kComfortableBytes = 32 << 10;  // so that several blocks are resident
    constexpr int kPercentForRows = 75;          // of shared memory; combining needs some too
    constexpr int kCheapToRepeat = 4;            // instructions
    Reduction& s = schedule_;
    const int64_t kept_bytes = 4 * footprint_.all_kept_words;
    const bool hands_on =
        !device_.has_async_copies() ||
        kept_bytes + (footprint_.repeated_instructions > kCheapToRepeat ? 0 : 1) <=
            footprint_.reread_bytes;
    const int64_t each = s.vector_width * (hands_on ? kept_bytes : footprint_.reread_bytes);
    const int64_t comfortable = std::min<int64_t>(int64_t{kComfortableBytes} * (s.ragged ? 2 : 1),
                                                  device_.shared_bytes_per_block / 2);
    const int parts =
        power_of_two(divide_up(count * each, few_rows ? comfortable / 4 : comfortable), 1,
                     device_.largest_cluster);
    const int64_t share = divide_up(count, parts);
    const int64_t blocks = device_.shared_bytes_per_block / std::max<int64_t>(share * each, 1);
    s.threads = s.reducers = capped(blocks < kResidentBlocks ? kMostThreads : kUsualThreads);
    // Without asynchronous copies, a step's loads are all that is in flight.
    s.unroll =
        hands_on
            ? unroll_for(share)
            : static_cast<int>(std::clamp<int64_t>(most_elements() / s.vector_width / 2, 1, 2));
    fit_steps(share, s.threads / kWarp / 8);
    const int64_t grain = int64_t{parts} * s.threads * s.unroll;
    const int64_t most = device_.shared_bytes_per_block * kPercentForRows / 100 /
                         std::max<int64_t>(each, 1) * parts / grain * grain;
    if (each == 0 || history_.exhausted || guards_.less(most, positions) ||
        !guards_.less(s.reducers, positions)) {
      return false;
    }
    s.residence = hands_on ? Residence::SharedValues : Residence::SharedLoads;
    s.span = parts > 1 ? Span::Cluster : Span::Block;
    s.parts = parts;
    s.resident_blocks = blocks == 2 ? 2 : 0;  // a few registers more would leave one
    return true;
  }

  /// The most threads of a block that work side by side, on different rows.
  int widest_slots(const Size& units) {
    constexpr int kFewest = 8;
    constexpr int kHeavy = 16;
    constexpr int kMost = 64;
    // Few rows to a block leave little for the last block to merge, and may make splitting
    // needless: with a line each, about so many units fill the device.
    constexpr int64_t kUnitsToFill = 14;  // of each resident block
    const int64_t filling = kUnitsToFill * kResidentBlocks * device_.multiprocessors;
    const bool plenty =
        !coarse_ && !guards_.less(units, filling) && guards_.less(units, 2 * filling);
    const int lines = footprint_.stores_elements && !rereads_ ? 4 : plenty ? 1 : 2;
    return heavy() && schedule_.vector_width >= 4
               ? kHeavy
               : power_of_two(kLine * lines / (schedule_.vector_width * widest_), kFewest, kMost);
  }

  void schedule_columns() {
    constexpr int kLongestClass = 1024;  // longer columns all get one schedule
    constexpr int kFewestPositions = 4;  // of each thread
    Reduction& s = schedule_;
    s.vector_width = width_dividing(rows_);
    s.vector_width =
        heavy() && footprint_.accumulator_words > 4 ? std::min(s.vector_width, 4) : s.vector_width;
    while (s.vector_width > 1 && words_of_rows() > kUsualWords + kMostWords) {
      s.vector_width /= 2;
    }
    const Size units = quotient(rows_, s.vector_width);
    const int widest = capped(widest_slots(units));
    const int slots = power_of_two(size_class(units, widest), 1, widest);
    const int64_t count = size_class(length_, kLongestClass);
    s.reducers = power_of_two(divide_up(count, thin_ ? 1 : kFewestPositions), 1, s.threads / slots);
    if (rereads_) {
      const int usual = s.reducers;
      const int64_t most_unroll = std::max<int64_t>(most_elements() / s.vector_width, 1);
      s.reducers = std::max(usual, power_of_two(divide_up(count, most_unroll), 1, kWarp));
      if (keep_in_registers(length_, count)) {
        return;
      }
      s.reducers = usual;
    }
    s.unroll = unroll_for(count);
    split_across_grid(units, length_);
    if (deviates_ && heavy() && !rereads_ && s.span == Span::Block) {
      const bool is_lean = words_of_rows() < kUsualWords && survey_.work < kLaborious / 2;
      s.resident_blocks = is_lean ? kResidentBlocks - 1 : kResidentBlocks / 2;
    }
    if (!rereads_ && !crowded_ && !coarse_ && !history_.exhausted &&
        guards_.hint(rows_ * length_) < 2 * kFewElements) {
      spread_small_columns();
    }
  }

  /// The microseconds that columns take, of which there are too few to be bound by memory.
  double latency_of(const Reduction& s) const {
    constexpr double kStep = 0.45;
    constexpr double kMeeting = 3.2;  // of a grid's blocks, with the memset before them
    // The instructions of a multiprocessor. Like the times above, they do not follow the clock.
    constexpr double kPerMicrosecond = 136e3;
    const int64_t parts = guards_.hint(s.parts);
    const int64_t blocks =
        parts * divide_up(guards_.hint(rows_), int64_t{s.slots()} * s.vector_width);
    const int64_t steps = divide_up(guards_.hint(length_), parts * s.reducers * s.unroll);
    const int64_t work = divide_up(blocks, device_.multiprocessors) * steps * s.threads * s.unroll *
                         s.vector_width * survey_.work;
    return kStep * static_cast<double>(steps) + (parts > 1 ? kMeeting : 0) +
           static_cast<double>(work) / kPerMicrosecond;
  }

  /// Blocks with a sector or two of each line may fill the device without having to meet.
  void spread_small_columns() {
    constexpr double kClearGain = 0.8;
    const int64_t length = guards_.hint(length_);
    Reduction best = schedule_;
    double least = kClearGain * latency_of(best);
    for (int width = schedule_.vector_width; width > 0; width /= 2) {
      for (int slots = schedule_.slots(); slots * width * widest_ >= kSector / 2; slots /= 2) {
        Reduction s{.kept = best.kept,
                    .reduced = best.reduced,
                    .columns = true,
                    .threads = best.threads,
                    .reducers = best.threads / slots,
                    .vector_width = width};
        const int64_t each = divide_up(length, s.reducers);
        const int64_t most = std::clamp<int64_t>(most_elements() / width, 1, kMostUnroll / 2);
        s.unroll = static_cast<int>(divide_up(each, divide_up(each, most)));
        if (const double time = latency_of(s); time < least) {
          least = time;
          best = std::move(s);
        }
      }
    }
    if (best.span == Span::Block && schedule_.reducers != best.reducers) {
      guards_.less(int64_t{2} * power_of_two(length, kUsualThreads, 1 << 30), length_);
      guards_.less(4 * kFewElements, rows_ * length_);
    }
    schedule_ = std::move(best);
  }

  /// How many blocks of a split reduction each multiprocessor should get.
  int blocks_to_fill(const Size& groups) {
    const Reduction& s = schedule_;
    if (heavy()) {
      return kResidentBlocks / 2;
    }
    if (rereads_) {
      return kResidentBlocks;
    }
    if (s.columns && footprint_.stores_elements) {
      return 2 * kResidentBlocks;  // several waves, however many blocks the registers allow
    }
    if (s.columns && s.vector_width > 1) {
      return kResidentBlocks - 1;  // fewer parts have less to merge
    }
    // Narrow loads need more threads, and without a sync nothing limits them.
    const bool narrow = s.vector_width == 1 && guards_.less(device_.multiprocessors, groups);
    return narrow ? 2 * kResidentBlocks : kResidentBlocks;
  }

  /// Gives each group of rows several blocks, if there are too few groups to fill the device.
  /// With a second pass all those blocks are resident at once, which its grid-wide sync needs.
  void split_across_grid(const Size& units, const Size& positions) {
    constexpr int kFewestSteps = 2;  // but one long one is enough if it is done again
    constexpr int kFewestParts = 4;
    // A thread takes about as long for so many instructions as the blocks do to meet.
    constexpr int kWorthAPart = 768;
    Reduction& s = schedule_;
    const int64_t steps = thin_                 ? divide_up(kWorthAPart, survey_.work)
                          : heavy() && rereads_ ? 1
                                                : kFewestSteps;
    const int64_t least_per_part = steps * s.reducers * s.unroll;
    const Size groups = ceil_quotient(units, s.slots());
    const int blocks = blocks_to_fill(groups);
    const int64_t resident = int64_t{blocks} * device_.multiprocessors;
    if (!(rereads_ && device_.block_cap) && !guards_.less(resident, 2 * groups) &&
        !guards_.less(positions, kFewestParts * least_per_part)) {
      s.span = Span::Grid;
      // The pieces of a concatenation, as in a gated unit's gradient, mostly load the same.
      s.side_by_side = s.columns && !rereads_ && !survey_.switched.empty();
      // Told that few blocks are resident, the compiler spends registers on loads in flight.
      s.resident_blocks = rereads_ || blocks < kResidentBlocks ? blocks : 0;
      s.parts =
          Size::opaque(minimum(quotient(resident, groups), quotient(positions, least_per_part)), 2);
    }
  }

  /// A running sum takes its row in order, a step at a time.
  void schedule_scan() {
    Reduction& s = schedule_;
    s.columns = s.columns && !guards_.less(rows_, int64_t{kWarp} * device_.multiprocessors);
    s.threads = capped(s.columns ? 2 * kWarp : kUsualThreads);
    if (!s.columns) {
      s.vector_width = width_dividing(length_);
      s.reducers =
          power_of_two(size_class(quotient(length_, s.vector_width), s.threads), 1, s.threads);
    }
  }

  const Survey& survey_;
  const DeviceProperties& device_;
  const History& history_;
  Guards& guards_;
  Size rows_;
  Size length_;
  int widest_;
  Footprint footprint_;
  bool rereads_;
  bool deviates_;
  bool coarse_;
  bool crowded_;
  bool thin_;
  Reduction schedule_;
};

}  // namespace

Reduction rows_in_memory_order(const Survey& survey) {
  const Domain& domain = *survey.domain;
  const std::vector<int> order = memory_order(domain.shape, survey.loads);
  Reduction schedule{.columns = !domain.is_reduced(order.back())};
  for (const int axis : order) {
    (domain.is_reduced(axis) ? schedule.reduced : schedule.kept).push_back(axis);
  }
  return schedule;
}

const char* reduction_refusal(const Cohort& host, const Cohort& guest, bool may_repeat,
                              const Limits& limits, Guards& guards) {
  constexpr int64_t kMostRepeated = 1 << 18;  // elements, beyond which a launch is cheaper
  const Domain& domain = host.domain ? *host.domain : *guest.domain;
  if (host.domain && guest.domain && (host.domain != guest.domain || domain.scans)) {
    return "they reduce different axes or shapes";
  }
  const auto fits = [&](const Shape* shape) {
    return domain.coordinates_of(*shape) && !domain.repeats(*shape);
  };
  const bool guest_fits =
      fits(guest.shapes[0]) || (may_repeat && domain.repeats(*guest.shapes[0]) &&
                                guards.less(product(domain.shape), kMostRepeated));
  if (!guest_fits || !(host.domain || std::ranges::all_of(host.shapes, fits))) {
    return "a result has neither the shape of the rows nor that of their elements";
  }
  return host.reductions + guest.reductions > limits.reductions ||
                 host.nodes + guest.nodes > limits.nodes
             ? "the kernel would be too large"
             : nullptr;
}

Reduction schedule_reduction(const ir::Program& program, const Survey& survey,
                             const DeviceProperties& device, const History& history,
                             Guards& guards) {
  return ReductionScheduler(program, survey, device, history, guards).run();
}

std::ostream& operator<<(std::ostream& out, const Reduction& s) {
  constexpr std::array kResidences = {" in registers", " handed on in shared memory",
                                      " in shared memory", ""};
  constexpr std::array kSpans = {"", " across a cluster", " across the grid"};
  return out << (s.cropped  ? "cropped "
                 : s.ragged ? "ragged "
                            : "")
             << (s.columns ? "columns" : "rows") << kResidences[static_cast<size_t>(s.residence)]
             << kSpans[static_cast<size_t>(s.span)] << ", as [unroll " << s.unroll << ", reducer "
             << s.reducers << ", vector " << s.vector_width << "], " << s.slots() << " to a block";
}

}  // namespace jitfuse::schedule
