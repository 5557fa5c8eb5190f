#pragma once

#include "lowering/evaluator.h"
#include "schedule/schedule.h"

namespace jitfuse::kernel {

/// Writes the loops that `schedule` describes around the program's math. Accesses are still single
/// elements, and indices still mention the host's symbols.
///
///   b1 = exp(b0)   =>   if block < full blocks:
///                         for unroll: for component: out[i] = exp(in[i])
///                       else if i < points:
///                         out[i] = exp(in[i])
///
/// `empty` is the kernel to write into.
Kernel lower(const ir::Program& program, const schedule::Schedule& schedule, Kernel empty,
             Guards& guards);

/// A kernel that is being written, and what the lowerings of all schedules share.
struct KernelBuilder {
  KernelBuilder(const ir::Program& program, Kernel empty, Guards& guards, DType index_type,
                int threads);

  /// A variable for `value`, or `value` itself if the host knows it.
  Size define(const std::string& stem, const Size& value, const Size& extent, Block& block);
  For loop(For::Over over, int count);
  /// `value` as a parameter of its own, which nothing is simplified with.
  Size unique(const Size& value, std::optional<int64_t> minimum);

  /// Placement for visits in terms of the axes of `shape`. Each group of axes is merged, and its
  /// flat index is the matching one of `positions`. Contiguous axes recombine on the way.
  static Placement place(const Shape& shape, const std::vector<std::vector<int>>& groups,
                         const std::vector<Size>& positions);

  const ir::Program& program;
  Guards& guards;
  Kernel kernel;
  Evaluator evaluator;
  Size thread;
  Size block;
  int opaques = 0;
};

void write_loops(KernelBuilder& builder, const schedule::Pointwise& schedule);
void write_loops(KernelBuilder& builder, const schedule::Transpose& schedule);
void write_loops(KernelBuilder& builder, const schedule::Reduction& schedule);
void write_loops(KernelBuilder& builder, const schedule::TwoWay& schedule);
void write_loops(KernelBuilder& builder, const schedule::TiledMatmul& schedule);
void write_loops(KernelBuilder& builder, const schedule::Chain& chain);
void write_loops(KernelBuilder& builder, const schedule::Recurrence& schedule);
void write_loops(KernelBuilder& builder, const schedule::Runs& schedule);

}  // namespace jitfuse::kernel
