#pragma once

#include "schedule/chain.h"
#include "schedule/pointwise.h"
#include "schedule/recurrence.h"
#include "schedule/reduction.h"
#include "schedule/runs.h"
#include "schedule/transpose.h"
#include "schedule/two_way.h"

namespace jitfuse::schedule {

struct Schedule {
  std::variant<Pointwise, Transpose, Reduction, TwoWay, TiledMatmul, Chain, Runs, Recurrence> loops;
  DType index_type = DType::U32;

  /// Whether a second pass finds the values of the first in registers.
  bool has_rows_in_registers() const;
  bool stages_rows() const;
  int threads() const;
  /// Whether its blocks can be some among those of another kernel with so many `threads`.
  bool can_share_launch(int threads) const;
  /// The same schedule for blocks of that size.
  Schedule with_threads(int threads) const;
};

/// Why the scheduler that would get `host` and `guest` in one kernel cannot take them, or null.
const char* refusal(const Cohort& host, const Cohort& guest, bool depends, bool may_repeat,
                    const Limits& limits, Guards& guards);

/// Asks the schedulers in turn, the most special first, for the call that `guards` describes.
/// They guard what they rely on, and may fix sizes, so the program must be specialized afterwards.
Schedule choose_schedule(const ir::Program& program, const DeviceProperties& device,
                         const History& history, Guards& guards);

/// The same for a program that reduces along both rows and columns. Nothing if they must run apart.
std::optional<Schedule> choose_two_way_schedule(const ir::Program& program,
                                                const DeviceProperties& device,
                                                const History& history, Guards& guards);

std::ostream& operator<<(std::ostream& out, const Schedule& schedule);

}  // namespace jitfuse::schedule
