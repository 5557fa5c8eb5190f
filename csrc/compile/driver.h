#pragma once

#include "compile/generated.h"
#include "fusion/matmuls.h"

namespace jitfuse::compile {

/// What PyTorch's settings allow and demand.
struct Arithmetic {
  fusion::Libraries libraries;
  bool deterministic = false;
};

/// What the compiler works for: a GPU as it is, and the call that `guards` describes. Its results
/// suit every call that also meets what it adds to those.
struct Request {
  const Settings& settings;
  const DeviceProperties& hardware;
  const schedule::History& history;
  Guards& guards;
};

/// From a traced program to the programs of its kernels and library steps.
Partition partition(const ir::Program& traced, const Arithmetic& arithmetic,
                    const Request& request);

/// From a bundle to CUDA source, in as few kernels as its schedules allow. It needs nothing of any
/// other bundle. With `starts_early`, each may begin while the kernel before it ends.
GeneratedBundle generate(const fusion::Bundle& bundle, bool starts_early, const Request& request);

}  // namespace jitfuse::compile
