#pragma once

#include "fusion/segmenter.h"
#include "schedule/history.h"

namespace jitfuse::fusion {

/// Joins a segment that reduces rows with those that reduce the columns of the same data in one
/// pass, if the two-way schedule suits the call at hand. The columns may need their own row's
/// results. The joined segment keeps its members, for calls that the schedule declines.
///
///   {m = mean(g, 1);  d = g - m},  {sum(g - load m, 0)}   =>   {d = g - mean(g, 1);  sum(d, 0)}
///
/// The first `given_buffers` are the program's, and the others are intermediates.
std::vector<Segment> join_two_way(std::vector<Segment> segments, int given_buffers,
                                  const DeviceProperties& device, const schedule::History& history,
                                  const Guards& guards);

}  // namespace jitfuse::fusion
