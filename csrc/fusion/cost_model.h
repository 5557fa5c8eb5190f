#pragma once

#include "ir/graph.h"
#include "ir/program.h"
#include "support/device_properties.h"

namespace jitfuse::fusion {

/// Modelled time, in microseconds.
class CostModel {
 public:
  explicit CostModel(const DeviceProperties& device) : device_(device) {}

  /// What one more kernel costs, on the host and on the device.
  static constexpr double kLaunch = 4.0;

  double moving(double bytes) const { return bytes / device_.bytes_per_us; }

  /// A kernel among others of a graph, which reads and writes so many `bytes`.
  double passing(int64_t bytes) const {
    constexpr double kLaunchInGraph = 2.3;
    return kLaunchInGraph + moving(2 * static_cast<double>(bytes));
  }

  /// Evaluating `instructions` at `points` points, beyond what hides behind memory accesses.
  double computing(double points, double instructions) const;

 private:
  DeviceProperties device_;
};

/// What one kernel reads and writes, apart from the tables that it gathers from.
Size bytes_moved(const ir::Program& program);

/// The instructions that one element of `node` costs, in float32 instructions.
double instructions(const ir::Node& node);

}  // namespace jitfuse::fusion
