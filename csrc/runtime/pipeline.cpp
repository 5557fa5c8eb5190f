// The whole compiler, in order. Each IR is verified after each step.

#include "runtime/pipeline.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "fusion/library_layouts.h"
#include "fusion/rebase.h"
#include "fusion/two_way.h"
#include "ir/precision.h"
#include "ir/verifier.h"
#include "kernel/bind_sizes.h"
#include "kernel/fold_grid.h"
#include "kernel/lowering.h"
#include "kernel/merge.h"
#include "kernel/stage_rows.h"
#include "kernel/vectorize.h"
#include "kernel/verifier.h"
#include "runtime/built.h"
#include "runtime/dumps.h"
#include "schedule/rewrites.h"
#include "support/debug_stream.h"

namespace jitfuse::runtime {
namespace {

template <class Ir>
Ir verified(Ir result) {
  verify(result);
  return result;
}

Partition cut_up(ir::Program program, const DeviceProperties& device,
                 const schedule::History& history, ir::Guards& guards) {
  program = verified(schedule::split_interleaved_reductions(program, guards));
  program = verified(schedule::split_long_scans(program, guards));
  fusion::Segmentation whole = fusion::segment(program, device, guards);
  whole.segments = fusion::join_two_way(
      std::move(whole.segments), static_cast<int>(program.buffers.size()), device, history, guards);
  Partition result{std::move(whole.buffers),
                   fusion::bundle(std::move(whole.segments), device, guards)};
  constexpr size_t kFewestToRepeat = 8;
  if (result.bundles.size() >= kFewestToRepeat) {
    for (fusion::Segment& segment : std::views::join(result.bundles)) {
      if (!segment.calls_library() && segment.apart.empty()) {
        segment = fusion::rebase(std::move(segment), guards);
        verify(segment.program);
      }
    }
  }
  return result;
}

Scheduled schedule_one(const ir::Program& program, std::vector<int> buffers,
                       const DeviceProperties& device, const schedule::History& history,
                       ir::Guards& guards) {
  Scheduled part{.program = program, .buffers = std::move(buffers)};
  if (auto online = schedule::sum_exponentials_online(program)) {
    // Either program suits any call, so the choice between them needs no guard.
    ir::Guards trial = guards;
    if (!choose_schedule(program, device, history, trial).has_rows_in_registers()) {
      // A store may no longer need the exponentials that were summed.
      part.program = verified(specialize(*online, guards));
    }
  }
  if (device.max_threads < kMostThreadsOfBlock) {
    DeviceProperties unlimited = device;
    unlimited.max_threads = kMostThreadsOfBlock;
    ir::Guards trial = guards;
    part.wanted_threads = choose_schedule(part.program, unlimited, history, trial).threads();
  }
  part.schedule = choose_schedule(part.program, device, history, guards);
  return part;
}

/// All steps but the last, after which kernels can no longer be merged.
kernel::Kernel write_kernel(const Scheduled& part, kernel::Kernel empty,
                            const DeviceProperties& device, ir::Guards& guards) {
  ir::Program fixed = verified(specialize(part.program, guards));
  if (part.schedule.has_rows_in_registers() || part.schedule.stages_rows()) {
    fixed = verified(schedule::expand_deviations(fixed));
  }
  kernel::Kernel kernel = verified(kernel::lower(fixed, part.schedule, std::move(empty), guards));
  kernel = verified(vectorize(std::move(kernel), fixed.buffers, guards));
  if (part.schedule.stages_rows()) {
    kernel = verified(stage_rows(std::move(kernel), device.shared_bytes_per_block, guards));
  }
  if (const auto* loops = std::get_if<schedule::TwoWay>(&part.schedule.loops);
      loops != nullptr && loops->loads_ahead) {
    kernel = verified(load_ahead(std::move(kernel), loops->shared_bytes(device)));
  }
  for (kernel::Parameter& parameter : kernel.parameters) {
    parameter.buffer = parameter.buffer >= 0 ? part.buffers[parameter.buffer] : -1;
  }
  return kernel;
}

Built finish(kernel::Kernel kernel, std::span<const Scheduled> parts,
             const DeviceProperties& device, ir::Guards& guards) {
  std::optional<ir::Size> folded;
  if (device.block_cap && guards.less(*device.block_cap, kernel.blocks)) {
    folded = kernel.blocks;
    kernel = verified(fold_grid(std::move(kernel), *device.block_cap));
  }
  return {verified(bind_sizes(std::move(kernel))), {parts.begin(), parts.end()}, std::move(folded)};
}

Built build_alone(const Scheduled& part, const DeviceProperties& device, ir::Guards& guards) {
  return finish(write_kernel(part, {}, device, guards), {&part, 1}, device, guards);
}

/// Nothing if the parameters would not fit into the 4 KB that every driver takes.
std::optional<Built> build_merged(std::span<const Scheduled> parts, int threads,
                                  const DeviceProperties& device, ir::Guards& guards) {
  constexpr size_t kMostParameters = 4096 / 12;  // the largest is a 32-bit divisor
  std::vector<kernel::Kernel> kernels;
  std::vector<Scheduled> adapted(parts.begin(), parts.end());
  for (Scheduled& part : adapted) {
    part.schedule = part.schedule.with_threads(threads);
    kernels.push_back(write_kernel(
        part, kernels.empty() ? kernel::Kernel() : kernels.back().sibling(), device, guards));
  }
  Built merged = finish(verified(kernel::merge(std::move(kernels))), adapted, device, guards);
  return merged.kernel.parameters.size() <= kMostParameters ? std::optional(std::move(merged))
                                                            : std::nullopt;
}

std::vector<Built> build_two_way(const fusion::Segment& segment, const DeviceProperties& device,
                                 const schedule::History& history, ir::Guards& guards) {
  if (auto schedule = schedule::choose_two_way_schedule(segment.program, device, history, guards)) {
    return {build_alone(
        {segment.program, std::move(*schedule), ir::natural_order(segment.buffers.size())}, device,
        guards)};
  }
  std::vector<Built> kernels;
  for (const fusion::Segment& member : segment.apart) {
    kernels.push_back(build_alone(
        schedule_one(member.program, member.buffers, device, history, guards), device, guards));
  }
  return kernels;
}

}  // namespace

Partition partition(const ir::Program& traced, const DeviceProperties& device, fusion::Tf32 tf32,
                    const schedule::History& history, ir::Guards& guards) {
  const Timer timer("fusing");
  dump_math(traced);
  ir::Program program = verified(specialize(traced, guards));
  if (calls_library(program)) {
    program = verified(fusion::merge_product_sums(program, guards));
    program = verified(fusion::store_results_directly(std::move(program)));
    program =
        verified(fusion::take_small_products(program, limited_by_settings(device), tf32, guards));
  }
  program = verified(settle_precision(program));
  Partition best = cut_up(program, device, history, guards);
  if (best.bundles.size() > 1) {
    ir::Guards stricter = guards;
    if (const auto unrolled = schedule::unroll_short_reductions(program, history, stricter)) {
      if (Partition fewer = cut_up(verified(*unrolled), device, history, stricter);
          fewer.bundles.size() < best.bundles.size()) {
        guards = std::move(stricter);
        best = std::move(fewer);
      }
    }
  }
  dump_segments(best);
  return best;
}

std::vector<Built> build_kernels(const fusion::Bundle& bundle, const DeviceProperties& device,
                                 const schedule::History& history, ir::Guards& guards) {
  if (!bundle[0].apart.empty()) {
    return build_two_way(bundle[0], device, history, guards);  // which has a bundle to itself
  }
  std::vector<Scheduled> parts;
  int buffers = 0;
  int threads = 0;
  for (const fusion::Segment& segment : bundle) {
    std::vector<int> numbers(segment.buffers.size());
    std::iota(numbers.begin(), numbers.end(), buffers);
    parts.push_back(schedule_one(segment.program, std::move(numbers), device, history, guards));
    parts.back().segment = parts.size() - 1;
    buffers += static_cast<int>(segment.buffers.size());
    const schedule::Schedule& schedule = parts.back().schedule;
    threads =
        std::max(threads, schedule.can_share_launch(schedule.threads()) ? schedule.threads() : 0);
  }
  auto alone = std::stable_partition(parts.begin(), parts.end(), [&](const Scheduled& part) {
    return part.schedule.can_share_launch(threads);
  });

  std::vector<Built> kernels;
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
