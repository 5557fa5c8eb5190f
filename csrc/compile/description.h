#pragma once

#include "kernel/kernel.h"
#include "schedule/schedule.h"

namespace jitfuse::compile {

/// A segment with its schedule, and the numbers of its buffers among the bundle's.
struct Scheduled {
  ir::Program program;
  schedule::Schedule schedule;
  std::vector<int> buffers;
  size_t segment = 0;      ///< its number in the bundle
  int wanted_threads = 0;  ///< if a setting limits them: what it would have had otherwise
};

/// A call of an operator in the user's script.
struct OperatorCall {
  std::string name;
  Locator line;
  bool checks_indices = false;
};

/// In the order in which they compute.
std::vector<OperatorCall> operators_of(const ir::Program& program);

/// Each on a line of its own, with its place in the script.
std::string list_with_lines(const std::vector<OperatorCall>& operators);

/// What people may want to know of a kernel.
struct Description {
  /// It has no `label` yet.
  Description(const kernel::Kernel& kernel, std::span<const Scheduled> parts,
              const DeviceProperties& device);

  std::string name;
  /// With a hash of the source, which tells kernels of one name apart and names their files.
  std::string label;
  std::vector<OperatorCall> operators;
  std::string schedule;
  Size bytes;  ///< read and written
  std::vector<std::string> parameters;
  int index_bits = 32;
  DeviceProperties limits;
  std::optional<Size> folded_blocks;  ///< the grid before it was capped
  int wanted_threads = 0;             ///< without the limit on threads
};

}  // namespace jitfuse::compile
