#pragma once

// Other ways to compute a reduction, which suit some layouts or schedules better.

#include "ir/program.h"
#include "schedule/survey.h"

namespace jitfuse::schedule {

/// Splits a reduction whose innermost axis in memory is short, with kept axes between it and the
/// long ones, as in a group norm over channels-last data. The first stage reads whole lines.
///
///   sum(x[n, hw, g, c], {hw, c})   =>   sum(sum(x, {hw}), {c})
///
/// It also splits a sum over all of a cropped volume, whose rows can then have wide accesses.
/// If that reads neighbouring planes, a thread takes two.
ir::Program split_interleaved_reductions(const ir::Program& program, Guards& guards);

/// Splits the running sum of a few long rows into chunks, so that many blocks can work on it.
///
///   cumsum(x[n])   =>   cumsum(x[c, 4096], 1) + (cumsum(sum(x[c, 4096], 1)) of the chunk before)
ir::Program split_long_scans(const ir::Program& program, const Guards& guards);

/// Writes out the short reductions of small tensors as arithmetic, so that they have no domain to
/// keep them from sharing a kernel. It fixes their lengths. Nothing if there is no such reduction.
///
///   sum(x[n, 3], 1)   =>   0 + x[:, 0] + x[:, 1] + x[:, 2]
std::optional<ir::Program> unroll_short_reductions(const ir::Program& program,
                                                   const History& history, Guards& guards);

/// Lets a sum of exponentials share the pass that finds their maximum, which pays where a pass is
/// dear. Nothing if there is no such sum.
///
///   m = amax(x);  sum(exp(x - f(m)))   =>   sum_exp(x) * exp(m - f(m))
std::optional<ir::Program> sum_exponentials_online(const ir::Program& program);

/// Replaces Welford's method by two passes, which is cheaper where the row is on chip. The second
/// takes out the rounding of the mean, so that equal elements give exactly 0.
///
///   deviation(x)   =>   d = x - sum(x) / n;  sum(d * d) - sum(d)² / n
ir::Program expand_deviations(const ir::Program& program);

}  // namespace jitfuse::schedule
