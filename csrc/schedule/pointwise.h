#pragma once

#include "ir/program.h"
#include "support/device.h"

namespace jitfuse::schedule {

/// How a kernel without reductions covers its stores.
///
/// The axes of each store, in the order of its memory and without the `unrolled` ones, are merged
/// into one flat axis of `points` points, and that is split:
///
///   flat  =>  [block, tile, thread, lane]
///
/// Points that do not fill a block get blocks of their own, one point to a thread.
struct Pointwise {
  ir::Size points;
  /// Short axes of fixed extent that a thread covers whole. All stores then have one shape.
  std::vector<int> unrolled;
  int threads = 256;
  int tiles = 1;
  int lanes = 1;  ///< consecutive points of one thread, which wide accesses move together
  ir::DType index_type = ir::DType::U32;
  /// Every extent and stride is a parameter, even those of 0 and 1, so that one kernel serves
  /// all shapes and layouts of a rank.
  bool universal = false;
};

/// What earlier calls of the same code have shown.
struct History {
  std::vector<bool> varied;  ///< for each symbol, whether it has had another value
  /// Calls have differed enough to need another kernel before.
  bool unsettled = false;
  /// So many kernels exist already that the next one should serve every call.
  bool exhausted = false;
};

/// Why these two stores cannot be in one pointwise kernel, or null if they can.
const char* refuse_together(const ir::Shape& a, const ir::Shape& b);

/// Chooses a schedule for the call that `guards` describes, and guards what it relies on. It may
/// fix sizes, so the program must be specialized afterwards.
Pointwise schedule_pointwise(const ir::Program& program, const DeviceProperties& device,
                             const History& history, ir::Guards& guards);

/// The axes of `store` that make up the flat axis, outermost first.
std::vector<int> merged_axes(const ir::Store& store, const std::vector<int>& unrolled);

std::ostream& operator<<(std::ostream& out, const Pointwise& schedule);

/// The longest axis that a concatenation's pieces can be unrolled along.
constexpr int64_t kLongestUnrolledConcat = 32;

}  // namespace jitfuse::schedule
