#include "schedule/two_way.h"

#include <ostream>

#include "ir/simplify.h"
#include "schedule/passes.h"
#include "schedule/rounding.h"

namespace jitfuse::schedule {
namespace {

constexpr int kRegistersOfMultiprocessor = 64 << 10;
/// Registers for what a thread keeps of its row and its columns, and for all else.
constexpr int kUsualKept = 64;
constexpr int kMostKept = 96;
constexpr int kOtherRegisters = 40;
constexpr int kMostRegisters = kRegistersOfMultiprocessor / kMostThreads;
/// More elements to a thread share the cost of combining a row, but leave fewer threads.
constexpr int kUsualElements = 16;
/// So many bytes of a multiprocessor's loads cover the latency of memory. More make it slower.
constexpr int kAllBytesInFlight = 32 << 10;

/// Shorter rows waste sectors, and fewer leave multiprocessors idle.
constexpr int kShortestRow = 64;  // bytes
constexpr int kFewestRowsPerMultiprocessor = 4;
/// With fewer, a block would write more partial results than it saves in reading.
constexpr int kFewestSteps = 4;

/// The threads that cover `accesses`: a part of a warp that shuffles can split off, or whole warps.
int reducers_for(int64_t accesses) {
  return accesses <= kWarp ? power_of_two(accesses, 1, kWarp)
                           : static_cast<int>(divide_up(accesses, kWarp)) * kWarp;
}

/// Of the unrolls up to `usual`, the one that leaves the fewest threads idle; more only if
/// a block could not cover the row otherwise.
int choose_unroll(int64_t accesses, int64_t usual) {
  const int64_t fewest = divide_up(accesses, kMostThreads);
  const auto covered = [&](int64_t unroll) {
    return unroll * reducers_for(divide_up(accesses, unroll));
  };
  int64_t best = fewest;
  for (int64_t unroll = fewest + 1; unroll <= std::min(usual, accesses / (kWarp / 4)); ++unroll) {
    best = covered(unroll) <= covered(best) ? unroll : best;
  }
  return static_cast<int>(best);
}

}  // namespace

int64_t TwoWay::shared_bytes(const DeviceProperties& device) const {
  constexpr int kReserved = 1 << 10;  // by the driver, for each block
  return device.shared_bytes_per_block / resident_blocks - kReserved;
}

std::optional<TwoWay> schedule_two_way(const ir::Program& program, const Survey& survey,
                                       const DeviceProperties& device, const History& history,
                                       Guards& guards) {
  const Domain& domain = *survey.domain;
  TwoWay s{{rows_in_memory_order(survey)}};
  const Footprint footprint = footprint_of(program, domain, guards);
  const int widest = widest_type(program, survey);
  const Size length = domain.length();
  const int64_t words = footprint.all_kept_words + footprint.column_words;
  const int64_t most_elements = std::min(kMostKept / words, kMostUnrolled / survey.instructions);
  if (s.columns || history.exhausted || most_elements == 0 || device.block_cap ||
      device.max_threads < kMostThreads || guards.less(length, kShortestRow / widest) ||
      guards.less(domain.rows(), int64_t{kFewestRowsPerMultiprocessor} * device.multiprocessors)) {
    return std::nullopt;
  }
  s.vector_width = kWidestAccess / widest;
  while (s.vector_width > most_elements || !guards.divisible(length, s.vector_width)) {
    s.vector_width /= 2;
  }
  const Size accesses = quotient(length, s.vector_width);
  const int64_t most_unroll = std::min<int64_t>(most_elements / s.vector_width, kMostUnroll);
  if (guards.less(most_unroll * kMostThreads, accesses)) {
    return std::nullopt;
  }

  const int64_t usual = std::min({int64_t{kUsualElements}, kUsualKept / words, most_elements});
  s.unroll = choose_unroll(guards.hint(accesses), usual / s.vector_width);
  s.reducers = reducers_for(divide_up(guards.hint(accesses), s.unroll));
  const int64_t covered = int64_t{s.unroll} * s.reducers;
  guards.less(covered, accesses);
  guards.less(covered / 2, accesses);
  s.threads = s.reducers * std::max(1, kUsualThreads / s.reducers);
  s.residence = Reduction::Residence::Registers;

  const int64_t registers = words * s.unroll * s.vector_width + kOtherRegisters;
  s.resident_blocks = static_cast<int>(std::max<int64_t>(
      1, std::min<int64_t>(kResidentThreads, kRegistersOfMultiprocessor /
                                                 std::min<int64_t>(registers, kMostRegisters)) /
             s.threads));
  // Combining takes at most a record of 8 bytes for each reduction and thread, twice over.
  while (s.resident_blocks > 1 &&
         s.shared_bytes(device) < footprint.column_words * 2 * 8 * s.threads + (2 << 10)) {
    --s.resident_blocks;
  }
  const int64_t step_bytes =
      std::max<int64_t>(survey.streamed_bytes(), 1) * s.unroll * s.vector_width * s.threads;
  s.loads_ahead = device.has_async_copies() &&
                  (s.resident_blocks == 1 || step_bytes * s.resident_blocks < kAllBytesInFlight);
  s.blocks = Size::opaque(minimum(int64_t{s.resident_blocks} * device.multiprocessors,
                                  ceil_quotient(domain.rows(), int64_t{kFewestSteps} * s.slots())),
                          1);
  return s;
}

std::ostream& operator<<(std::ostream& out, const TwoWay& s) {
  return out << "two-way, " << static_cast<const Reduction&>(s)
             << (s.loads_ahead ? ", loaded a step ahead" : "");
}

}  // namespace jitfuse::schedule
