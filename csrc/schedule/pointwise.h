#pragma once

#include "schedule/survey.h"

namespace jitfuse::schedule {

/// How a kernel covers its stores when its threads need nothing from each other.
///
/// The axes of each store, in the order of its memory and without the unrolled ones, are merged
/// into one flat axis of `points` points, and that is split:
///
///   flat  =>  [block, unroll, thread, vector]
///
/// Points that do not fill a block get blocks of their own, one point to a thread.
struct Pointwise {
  Size points;
  /// Short axes of fixed extent that a thread covers whole. All stores then have one shape, or
  /// else there are short reductions, and these are the reduced axes of their domain.
  std::vector<int> unrolled_axes;
  std::vector<int> kept;  ///< the other axes of that domain, outermost first
  /// A thread covers `reuse` neighbours along `reused_axis`, and loads once what they share.
  int reused_axis = -1;
  int reuse = 1;
  int threads = 256;
  int unroll = 1;
  int vector_width = 1;  ///< consecutive points of one thread, which wide accesses move together
  /// If not 0, the length of long rows that the vector width does not divide. The few threads that
  /// straddle two rows take a branch of their own, so that the others locate theirs only once.
  Size odd_row;
  /// A thread's elements are a run longer than one access, so warps reorder them in shared memory.
  bool staged = false;
  /// Every extent and stride is a parameter, even those of 0 and 1, so that one kernel serves
  /// all shapes and layouts of a rank.
  bool universal = false;
  /// A thread may have all registers. Left to choose for very long code, ptxas can settle on 32.
  bool is_long = false;
};

/// The longest axis that a concatenation's pieces can be unrolled along.
constexpr int64_t kLongestUnrolledConcat = 32;

/// Why the two cannot be one pointwise kernel, or null.
const char* pointwise_refusal(const Cohort& host, const Cohort& guest);

/// Accepts any kernel without a domain.
Pointwise schedule_pointwise(const ir::Program& program, const Survey& survey,
                             const History& history, Guards& guards);

/// Narrow rows and small windows: a thread owns whole rows. Declines longer ones.
std::optional<Pointwise> schedule_narrow_rows(const ir::Program& program, const Survey& survey,
                                              const History& history, Guards& guards);

/// The coordinates of the elements of `store` that belong to the point `flat`.
std::vector<std::vector<Size>> elements_of(const ir::Program& program, const ir::Store& store,
                                           const Pointwise& schedule, const Size& flat);

std::ostream& operator<<(std::ostream& out, const Pointwise& schedule);

}  // namespace jitfuse::schedule
