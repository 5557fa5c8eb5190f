#pragma once

#include "kernel/evaluator.h"
#include "schedule/schedule.h"

namespace jitfuse::kernel {

/// Writes the loops that `schedule` describes around the program's math. Accesses are still single
/// elements, and indices still mention the host's symbols.
///
///   b1 = exp(b0)   =>   if block < full blocks:
///                         for tile: for lane: out[i] = exp(in[i])
///                       else if i < points:
///                         out[i] = exp(in[i])
///
/// `empty` is the kernel to write into.
Kernel lower(const ir::Program& program, const schedule::Schedule& schedule, Kernel empty,
             ir::Guards& guards);

/// A kernel that is being written, and what the lowerings of all schedules share.
struct Draft {
  Draft(const ir::Program& program, Kernel empty, ir::Guards& guards, ir::DType index_type,
        int threads);

  /// A variable for `value`, or `value` itself if the host knows it.
  ir::Size define(const std::string& stem, const ir::Size& value, const ir::Size& extent,
                  Block& block);
  For loop(For::Over over, int count);
  /// `value` as a parameter of its own, which nothing is simplified with.
  ir::Size unique(const ir::Size& value, std::optional<int64_t> minimum);

  /// Placement for visits in terms of the axes of `shape`. Each group of axes is merged, and its
  /// flat index is the matching one of `positions`. Contiguous axes recombine on the way.
  static Placement place(const ir::Shape& shape, const std::vector<std::vector<int>>& groups,
                         const std::vector<ir::Size>& positions);

  const ir::Program& program;
  ir::Guards& guards;
  Kernel kernel;
  Evaluator evaluator;
  ir::Size thread;
  ir::Size block;
  int opaques = 0;
};

void lower(Draft& draft, const schedule::Pointwise& schedule);
void lower(Draft& draft, const schedule::Transpose& schedule);
void lower(Draft& draft, const schedule::Reduction& schedule);
void lower(Draft& draft, const schedule::TwoWay& schedule);
void lower(Draft& draft, const schedule::TiledProduct& schedule);

}  // namespace jitfuse::kernel
