#pragma once

#include "fusion/bundles.h"
#include "fusion/products.h"
#include "fusion/segmenter.h"
#include "schedule/history.h"

namespace jitfuse::runtime {

struct Built;

struct Partition {
  std::vector<ir::Buffer> buffers;      ///< the program's, then the intermediates
  std::vector<fusion::Bundle> bundles;  ///< in an order in which they can run
};

/// From a traced program to the programs of its kernels. The result suits every call that meets
/// the trace's `guards`, to which it may add.
Partition partition(const ir::Program& traced, const DeviceProperties& device, fusion::Tf32 tf32,
                    const schedule::History& history, ir::Guards& guards);

/// From a bundle to the IR that codegen prints, in as few kernels as its schedules allow. Their
/// parameters number the buffers of all its segments, one segment after the other. The result suits
/// every call that also meets what this adds to `guards`.
std::vector<Built> build_kernels(const fusion::Bundle& bundle, const DeviceProperties& device,
                                 const schedule::History& history, ir::Guards& guards);

}  // namespace jitfuse::runtime
