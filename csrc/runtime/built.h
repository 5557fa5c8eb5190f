#pragma once

#include "kernel/kernel.h"
#include "schedule/schedule.h"

namespace jitfuse::runtime {

/// A segment with its schedule, and the numbers of its buffers among the bundle's.
struct Scheduled {
  ir::Program program;
  schedule::Schedule schedule;
  std::vector<int> buffers;
  size_t segment = 0;      ///< its number in the bundle
  int wanted_threads = 0;  ///< if a setting limits them: what it would have had otherwise
};

/// A kernel that is ready to be printed, and what it was made from.
struct Built {
  kernel::Kernel kernel;
  std::vector<Scheduled> parts;
  std::optional<ir::Size> folded_blocks;  ///< the grid before it was capped
};

}  // namespace jitfuse::runtime
