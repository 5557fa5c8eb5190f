#pragma once

#include "schedule/survey.h"

namespace jitfuse::schedule {

/// How a kernel covers scatters that have an order of their rows. A thread takes one column of
/// `length` rows in that order, and adds to memory only where the index changes:
///
///   rows in order  =>  [run, step]          [run, column]  =>  [block, thread]
struct Runs {
  int threads = 128;
  int length = 16;
};

/// The first of a kernel's scatters that has an order, or null.
const ir::Node* ordered_put(const ir::Program& program);

/// Declines a kernel without such a scatter, or with stores of other shapes.
std::optional<Runs> schedule_runs(const ir::Program& program, const DeviceProperties& device);

std::ostream& operator<<(std::ostream& out, const Runs& schedule);

}  // namespace jitfuse::schedule
