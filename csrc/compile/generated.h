#pragma once

#include "compile/description.h"
#include "device/target.h"
#include "fusion/bundles.h"
#include "kernel/kernel.h"

namespace jitfuse::compile {

struct Partition {
  std::vector<ir::Buffer> buffers;      ///< the program's, then the intermediates
  std::vector<fusion::Bundle> bundles;  ///< in an order in which they can run
};

/// A kernel with its source, and what it was made from.
struct GeneratedKernel {
  kernel::Kernel kernel;
  std::vector<Scheduled> parts;
  Description description;
  device::CompileJob job;
};

/// Their parameters number the buffers of all the bundle's segments, one after the other.
struct GeneratedBundle {
  const fusion::Bundle* bundle = nullptr;
  std::vector<GeneratedKernel> kernels;
  std::vector<ir::Condition> conditions;  ///< that a call must meet
};

}  // namespace jitfuse::compile
