#pragma once

#include "schedule/reduction.h"

namespace jitfuse::schedule {

/// How one read serves reductions along the rows of a domain and along its columns, as in the
/// gradient of a norm. The rows are in registers. A persistent grid takes them in turns, so that a
/// thread stays in the same columns and keeps their partial results in registers too:
///
///   rows  =>  [step, block, slot]
///
/// Behind a grid-wide sync, each block then merges all blocks' partial results of a few columns.
struct TwoWay : Reduction {
  Size blocks;
  bool loads_ahead = false;  ///< by one step

  /// What each block may take if all are to be resident.
  int64_t shared_bytes(const DeviceProperties& device) const;
};

/// Declines rows that are too long for registers, too short to share, or too few to pay for the
/// partial results, and those that do not lie along memory.
std::optional<TwoWay> schedule_two_way(const ir::Program& program, const Survey& survey,
                                       const DeviceProperties& device, const History& history,
                                       Guards& guards);

std::ostream& operator<<(std::ostream& out, const TwoWay& schedule);

}  // namespace jitfuse::schedule
