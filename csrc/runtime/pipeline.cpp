// The whole compiler, in order. Each IR is verified after each step.

#include "runtime/pipeline.h"

#include "ir/precision.h"
#include "ir/verifier.h"
#include "kernel/bind_sizes.h"
#include "kernel/lowering.h"
#include "kernel/stage_rows.h"
#include "kernel/vectorize.h"
#include "kernel/verifier.h"
#include "schedule/rewrites.h"

namespace jitfuse::runtime {
namespace {

template <class Ir>
Ir verified(Ir result) {
  verify(result);
  return result;
}

}  // namespace

fusion::Segmentation partition(const ir::Program& traced, const DeviceProperties& device,
                               const ir::Guards& guards) {
  ir::Program program = verified(specialize(traced, guards));
  program = verified(settle_precision(program));
  program = verified(schedule::split_interleaved_reductions(program, guards));
  program = verified(schedule::split_long_scans(program, guards));
  return fusion::segment(program, device, guards);
}

kernel::Kernel build_kernel(const ir::Program& program, const DeviceProperties& device,
                            const schedule::History& history, ir::Guards& guards) {
  const schedule::Schedule schedule = choose_schedule(program, device, history, guards);
  ir::Program fixed = verified(specialize(program, guards));
  if (schedule.keeps_rows_on_chip()) {
    fixed = verified(schedule::expand_deviations(fixed));
  }
  kernel::Kernel kernel = verified(kernel::lower(fixed, schedule, guards));
  kernel = verified(vectorize(std::move(kernel), fixed.buffers, guards));
  if (schedule.stages_rows()) {
    kernel = verified(stage_rows(std::move(kernel), device.shared_bytes_per_block, guards));
  }
  return verified(bind_sizes(std::move(kernel)));
}

}  // namespace jitfuse::runtime
