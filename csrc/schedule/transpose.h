#pragma once

#include "schedule/survey.h"
#include "support/device_properties.h"

namespace jitfuse::schedule {

/// For a kernel that reads along other axes than it writes. A block reads a square tile of such
/// loads along their own rows into shared memory, and then computes it along the stores' rows.
///
/// Each group of axes is merged, outermost first.
struct Transpose {
  std::vector<int> written;  ///< the innermost of the stores
  std::vector<int> read;     ///< the innermost of the transposed loads
  std::vector<int> outer;
  int side = 32;
  int threads = 128;
  int read_width = 1;
  int written_width = 1;
  bool swizzled = true;
};

/// Declines a kernel with a domain, without a transposed load, or with mostly empty tiles.
std::optional<Transpose> schedule_transpose(const ir::Program& program, const Survey& survey,
                                            const DeviceProperties& device, const History& history,
                                            Guards& guards);

/// The loads that go through shared memory, in terms of the stores' axes.
std::vector<Visit> transposed_loads(const ir::Program& program, const Transpose& schedule,
                                    const Guards& guards);

std::ostream& operator<<(std::ostream& out, const Transpose& schedule);

}  // namespace jitfuse::schedule
