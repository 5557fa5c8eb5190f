#pragma once

#include <cstddef>

namespace jitfuse::schedule {

/// What one kernel may hold.
struct Limits {
  double instructions = 6000;  ///< beyond it, compiling takes seconds
  size_t buffers = 48;         ///< their pointers and strides stay below 4 KB
  int reductions = 12;         ///< each holds registers
  size_t nodes = 1500;         ///< beside a reduction, whose loops repeat them
  /// The values are components, which share most of their work and all their strides. Any cut
  /// through them would send hundreds through memory.
  bool is_of_components = false;
};

constexpr Limits kLimitsOfComponents{12000, 192, 32, 6000, true};

}  // namespace jitfuse::schedule
