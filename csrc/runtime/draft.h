#pragma once

#include "fusion/bundles.h"
#include "runtime/built.h"
#include "runtime/description.h"
#include "runtime/target.h"

namespace jitfuse::runtime {

/// The kernels of a bundle for one call, on their way to the compiler.
struct Draft {
  /// Schedules and lowers, which takes long, and needs nothing of any other draft.
  Draft(const fusion::Bundle& bundle, const DeviceProperties& device,
        const schedule::History& history, ir::Guards call);

  /// Gives each kernel its description and its order, and dumps its stages.
  void print(bool starts_early, int architecture);

  const fusion::Bundle& bundle;
  DeviceProperties device;
  ir::Guards guards;
  std::vector<Built> kernels;
  std::vector<Description> descriptions;
  std::vector<Order> orders;
};

}  // namespace jitfuse::runtime
