#pragma once

#include "schedule/pointwise.h"
#include "schedule/reduction.h"
#include "schedule/transpose.h"

namespace jitfuse::schedule {

struct Schedule {
  std::variant<Pointwise, Transpose, Reduction> loops;
  ir::DType index_type = ir::DType::U32;

  /// Whether a second pass over a row costs no access to memory.
  bool keeps_rows_on_chip() const;
  bool stages_rows() const;
};

/// Asks the schedulers in turn, the most special first, for the call that `guards` describes.
/// They guard what they rely on, and may fix sizes, so the program must be specialized afterwards.
Schedule choose_schedule(const ir::Program& program, const DeviceProperties& device,
                         const History& history, ir::Guards& guards);

std::ostream& operator<<(std::ostream& out, const Schedule& schedule);

}  // namespace jitfuse::schedule
