#pragma once

#include "ir/recurrence.h"
#include "schedule/limits.h"
#include "support/device_properties.h"

namespace jitfuse::fusion {

/// The share of a program that one kernel or one library step has.
struct Segment {
  ir::Program program;
  std::vector<int> buffers;  ///< for each of its buffers, the number in the whole
  /// If it reduces along both rows and columns: the same work as several segments, in order, for
  /// the calls that no one schedule suits. Their whole is this segment.
  std::vector<Segment> members;
  /// For each buffer, the element of the whole's at which it begins. If empty, all begin at 0.
  std::vector<Size> starts;

  int number = 0;
  /// Why it has not joined each of the last few segments before it, by their numbers.
  std::map<int, const char*> refusals;

  Size skipped_bytes(size_t buffer) const {
    return starts.empty() ? 0 : starts[buffer] * bytes(program.buffers[buffer].dtype);
  }

  /// Whether each store is a result of one routine, whose operands are strided loads.
  bool is_routine() const { return program.graph[program.stores[0].value].op == Op::Library; }
  const ir::Recurrence* recurrence() const {
    return recurrence_of(program.graph[program.stores[0].value]);
  }
  bool calls_library() const { return is_routine() && recurrence() == nullptr; }
};

struct Segmentation {
  std::vector<ir::Buffer> buffers;  ///< the program's, then the intermediates
  std::vector<Segment> segments;    ///< in an order in which they can run
};

/// Divides a program into kernels. Each store, and each value that is materialised, joins the
/// kernel with which it saves the most modelled time, among those that a schedule accepts and that
/// run after what it reads. Any other producer is copied into every kernel that needs it.
///
/// A store that overwrites an input runs after all that reads the old contents, or beside it where
/// each thread reads only what it writes. Failing both, it is a copy at the end.
Segmentation segment(const ir::Program& program, const DeviceProperties& device,
                     const schedule::Limits& limits, Guards& guards);

}  // namespace jitfuse::fusion
