// The whole compiler, in order. Each IR is verified after each step.

#include "runtime/pipeline.h"

#include <algorithm>

#include "ir/precision.h"
#include "ir/verifier.h"
#include "kernel/bind_sizes.h"
#include "kernel/lowering.h"
#include "kernel/merge.h"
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

Partition cut_up(ir::Program program, const DeviceProperties& device, const ir::Guards& guards) {
  program = verified(schedule::split_interleaved_reductions(program, guards));
  program = verified(schedule::split_long_scans(program, guards));
  fusion::Segmentation whole = fusion::segment(program, device, guards);
  return {std::move(whole.buffers), fusion::bundle(std::move(whole.segments), device, guards)};
}

/// A segment with its schedule, and the number of its first buffer among the bundle's.
struct Scheduled {
  const ir::Program* program;
  schedule::Schedule schedule;
  int first_buffer;
};

/// All steps but the last, after which kernels can no longer be merged.
kernel::Kernel write_kernel(const Scheduled& part, kernel::Kernel empty,
                            const DeviceProperties& device, ir::Guards& guards) {
  ir::Program fixed = verified(specialize(*part.program, guards));
  if (part.schedule.keeps_rows_on_chip()) {
    fixed = verified(schedule::expand_deviations(fixed));
  }
  kernel::Kernel kernel = verified(kernel::lower(fixed, part.schedule, std::move(empty), guards));
  kernel = verified(vectorize(std::move(kernel), fixed.buffers, guards));
  if (part.schedule.stages_rows()) {
    kernel = verified(stage_rows(std::move(kernel), device.shared_bytes_per_block, guards));
  }
  for (kernel::Parameter& parameter : kernel.parameters) {
    parameter.buffer += parameter.buffer >= 0 ? part.first_buffer : 0;
  }
  return kernel;
}

kernel::Kernel build_alone(const Scheduled& part, const DeviceProperties& device,
                           ir::Guards& guards) {
  return verified(bind_sizes(write_kernel(part, {}, device, guards)));
}

/// Nothing if the parameters would not fit into the 4 KB that every driver takes.
std::optional<kernel::Kernel> build_merged(std::span<const Scheduled> parts, int threads,
                                           const DeviceProperties& device, ir::Guards& guards) {
  constexpr size_t kMostParameters = 4096 / 12;  // the largest is a 32-bit divisor
  std::vector<kernel::Kernel> kernels;
  for (Scheduled part : parts) {
    part.schedule = part.schedule.with_threads(threads);
    kernels.push_back(write_kernel(
        part, kernels.empty() ? kernel::Kernel() : kernels.back().sibling(), device, guards));
  }
  kernel::Kernel merged = verified(bind_sizes(verified(kernel::merge(std::move(kernels)))));
  return merged.parameters.size() <= kMostParameters ? std::optional(std::move(merged))
                                                     : std::nullopt;
}

}  // namespace

Partition partition(const ir::Program& traced, const DeviceProperties& device,
                    const schedule::History& history, ir::Guards& guards) {
  ir::Program program = verified(specialize(traced, guards));
  program = verified(settle_precision(program));
  Partition plain = cut_up(program, device, guards);
  if (plain.bundles.size() > 1) {
    ir::Guards stricter = guards;
    if (const auto unrolled = schedule::unroll_short_reductions(program, history, stricter)) {
      if (Partition fewer = cut_up(verified(*unrolled), device, stricter);
          fewer.bundles.size() < plain.bundles.size()) {
        guards = std::move(stricter);
        return fewer;
      }
    }
  }
  return plain;
}

kernel::Kernel build_kernel(const ir::Program& program, const DeviceProperties& device,
                            const schedule::History& history, ir::Guards& guards) {
  return build_alone({&program, choose_schedule(program, device, history, guards), 0}, device,
                     guards);
}

std::vector<kernel::Kernel> build_kernels(const fusion::Bundle& bundle,
                                          const DeviceProperties& device,
                                          const schedule::History& history, ir::Guards& guards) {
  std::vector<Scheduled> parts;
  int buffers = 0;
  int threads = 0;
  for (const fusion::Segment& segment : bundle) {
    parts.push_back(
        {&segment.program, choose_schedule(segment.program, device, history, guards), buffers});
    buffers += static_cast<int>(segment.buffers.size());
    const schedule::Schedule& schedule = parts.back().schedule;
    threads =
        std::max(threads, schedule.can_share_launch(schedule.threads()) ? schedule.threads() : 0);
  }
  auto alone = std::stable_partition(parts.begin(), parts.end(), [&](const Scheduled& part) {
    return part.schedule.can_share_launch(threads);
  });

  std::vector<kernel::Kernel> kernels;
  if (auto merged = alone - parts.begin() > 1
                        ? build_merged({parts.begin(), alone}, threads, device, guards)
                        : std::nullopt) {
    kernels.push_back(std::move(*merged));
  } else {
    alone = parts.begin();
  }
  for (; alone != parts.end(); ++alone) {
    kernels.push_back(build_alone(*alone, device, guards));
  }
  return kernels;
}

}  // namespace jitfuse::runtime
