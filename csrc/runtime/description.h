#pragma once

#include "ir/program.h"
#include "support/device.h"

namespace jitfuse::runtime {

struct Built;

/// A call of an operator in the user's script.
struct Operator {
  std::string name;
  Locator line;
  bool checks_indices = false;
};

/// In the order in which they compute.
std::vector<Operator> operators_of(const ir::Program& program);

/// Each on a line of its own, with its place in the script.
std::string list_with_lines(const std::vector<Operator>& operators);

/// What people may want to know of a kernel.
struct Description {
  Description() = default;
  /// It has no `label` yet.
  Description(const Built& built, const DeviceProperties& device);

  std::string name;
  /// The name and a hash of the source, which tells kernels of one name apart and names their
  /// files.
  std::string label;
  std::vector<Operator> operators;
  std::string schedule;
  ir::Size bytes;  ///< read and written
  std::vector<std::string> parameters;
  int index_bits = 32;
  DeviceProperties limits;
  std::optional<ir::Size> folded_blocks;
  int wanted_threads = 0;  ///< without the limit on threads
};

}  // namespace jitfuse::runtime
