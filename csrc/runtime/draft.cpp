#include "runtime/draft.h"

#include "runtime/dumps.h"
#include "runtime/pipeline.h"
#include "support/error.h"

namespace jitfuse::runtime {
namespace {

void require_limits(const kernel::Kernel& kernel, const DeviceProperties& device,
                    ir::Guards& guards) {
  ensure(!guards.less(device.shared_bytes_per_block, kernel.shared_bytes), "a kernel needs ",
         guards.hint(kernel.shared_bytes),
         " bytes of shared memory, which is more than the device has");
  ensure(!guards.less(device.max_blocks, kernel.blocks), "a kernel needs ",
         guards.hint(kernel.blocks), " blocks, which is more than the device can launch");
  ensure(kernel.parameters.size() <= kMostArguments, "a kernel has ", kernel.parameters.size(),
         " parameters, which is too many");
}

}  // namespace

Draft::Draft(const fusion::Bundle& bundle, const DeviceProperties& device,
             const schedule::History& history, ir::Guards call)
    : bundle(bundle),
      device(device),
      guards(std::move(call)),
      kernels(build_kernels(bundle, device, history, guards)) {
  for (const Built& built : kernels) {
    require_limits(built.kernel, device, guards);
  }
}

void Draft::print(bool starts_early, int architecture) {
  for (Built& built : kernels) {
    built.kernel.starts_early = starts_early;
    orders.push_back(
        write_order(built, descriptions.emplace_back(built, device), guards, architecture));
  }
}

}  // namespace jitfuse::runtime
