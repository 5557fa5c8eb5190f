#pragma once

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// One place in a kernel's code that reads or writes shared memory.
struct SharedAccess {
  Name buffer = 0;
  bool writes = false;
  int bytes = 0;  ///< of each thread
  /// The most words of one bank that a warp needs at once, where 1 is no conflict. A warp serves
  /// accesses of 8 and 16 bytes in halves and quarters.
  int ways = 1;
  std::string statement;
};

/// Runs the index arithmetic of the first block, for the call that has these `symbols`. Of a loop
/// that is not unrolled it runs the first steps.
std::vector<SharedAccess> find_bank_conflicts(const Kernel& kernel,
                                              std::span<const int64_t> symbols);

/// Grouped by buffer.
std::string to_string(const Kernel& kernel, const std::vector<SharedAccess>& accesses);

}  // namespace jitfuse::kernel
