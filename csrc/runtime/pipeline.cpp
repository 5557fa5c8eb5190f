// The whole compiler, in order. Each IR is verified after each step.

#include "runtime/pipeline.h"

#include "ir/precision.h"
#include "ir/verifier.h"
#include "kernel/bind_sizes.h"
#include "kernel/lower_pointwise.h"
#include "kernel/vectorize.h"
#include "kernel/verifier.h"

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
  return fusion::segment(program, device, guards);
}

kernel::Kernel build_kernel(const ir::Program& program, const DeviceProperties& device,
                            const schedule::History& history, ir::Guards& guards) {
  const schedule::Pointwise schedule = schedule_pointwise(program, device, history, guards);
  const ir::Program fixed = verified(specialize(program, guards));
  kernel::Kernel kernel = verified(kernel::lower_pointwise(fixed, schedule, guards));
  kernel = verified(vectorize(std::move(kernel), fixed.buffers, guards));
  return verified(bind_sizes(std::move(kernel)));
}

}  // namespace jitfuse::runtime
