// The whole compiler, in order.

#include "compile/driver.h"

#include <numeric>
#include <ranges>

#include "codegen/cuda_codegen.h"
#include "compile/dumps.h"
#include "compile/pass_runner.h"
#include "compile/prefetch.h"
#include "fusion/chains.h"
#include "fusion/cost_model.h"
#include "fusion/library_layouts.h"
#include "fusion/rebase.h"
#include "fusion/two_way.h"
#include "ir/precision.h"
#include "kernel/bind_sizes.h"
#include "kernel/fold_grid.h"
#include "kernel/merge.h"
#include "kernel/share_body.h"
#include "kernel/stage_rows.h"
#include "kernel/vectorize.h"
#include "lowering/lowering.h"
#include "schedule/rewrites.h"
#include "support/error.h"
#include "transforms/components.h"
#include "transforms/exact_sums.h"
#include "transforms/matmul_sums.h"
#include "transforms/rolling.h"
#include "transforms/sorted_scatters.h"

namespace jitfuse::compile {
namespace {

using ir::Program;
using kernel::Kernel;

/// Only a plan of so many steps is likely to be an unrolled loop, whose steps can share kernels.
constexpr size_t kFewestToRebase = 8;
/// Every driver takes 4 KB of parameters, and the largest is a 32-bit divisor.
constexpr size_t kMostMergedParameters = 4096 / 12;

class Driver : Request {
 public:
  explicit Driver(const Request& request) : Request(request) {}

  Partition partition(const Program& traced, const Arithmetic& arithmetic) const {
    Program p = pass("specialize", ir::specialize, traced, guards);
    if (calls_library(p)) {
      p = pass("merge_matmul_sums", transforms::merge_matmul_sums, p, guards);
      p = pass("roll_recurrences", transforms::roll_recurrences, p, device, history, guards);
    }
    const bool must_split = transforms::skips_zeros(p);
    if (!must_split && !transforms::has_shared_components(p, guards)) {
      return divide(std::move(p), arithmetic, {});
    }
    Guards trial = guards;
    Partition split = Driver({settings, hardware, history, trial})
                          .divide(pass("split_components", transforms::split_components, p, guards),
                                  arithmetic, schedule::kLimitsOfComponents);
    if (!must_split) {
      constexpr double kClearGain = 0.85;  // the model knows nothing of strides
      if (Partition plain = divide(std::move(p), arithmetic, {});
          time_of(split) > kClearGain * time_of(plain)) {
        return plain;
      }
    }
    guards = std::move(trial);
    return split;
  }

  GeneratedBundle generate(const fusion::Bundle& bundle, bool starts_early) const {
    // A two-way segment has a bundle to itself.
    auto kernels = bundle[0].is_routine()      ? lower_recurrences(bundle)
                   : bundle[0].members.empty() ? lower_bundle(bundle)
                                               : lower_two_way(bundle[0]);
    for (GeneratedKernel& each : kernels) {
      Kernel& k = each.kernel;
      k.starts_early = starts_early;
      if (starts_early && 2 * k.parameters.size() <= kMostMergedParameters) {
        prefetch_weights(each, guards);
      }
      require_limits(k);
      if (settings.line_info) {
        mention_lines(k, each.description.operators);
      }
      each.job = {k.name,
                  pass("generate_cuda", codegen::generate_cuda, k, guards.hint(k.blocks)),
                  {.line_info = settings.line_info, .force_ptx = settings.force_ptx}};
      label_and_dump(each, guards, hardware.architecture, settings);
    }
    return {&bundle, std::move(kernels), guards.conditions()};
  }

 private:
  Partition divide(Program p, const Arithmetic& arithmetic, const schedule::Limits& limits) const {
    if (calls_library(p)) {
      p = pass("store_results_directly", fusion::store_results_directly, std::move(p));
      p = pass("take_small_matmuls", fusion::take_small_matmuls, p, device, arithmetic.libraries,
               guards);
      p = pass("specialize", ir::specialize, p, guards);
      p = pass("lay_out_factors", fusion::lay_out_factors, p, guards);
    }
    p = pass("settle_precision", ir::settle_precision, p);
    if (arithmetic.deterministic) {
      p = pass("sum_as_integers", transforms::sum_as_integers, p, guards);
    }
    if (limits.is_of_components) {
      p = pass("sort_scatters", transforms::sort_scatters, p, guards);
    }
    Partition plain = fuse(p, limits, guards);
    if (plain.bundles.size() > 1 && !limits.is_of_components) {
      Guards stricter = guards;
      const auto unrolled =
          pass("unroll_short_reductions", schedule::unroll_short_reductions, p, history, stricter);
      if (Partition other = unrolled ? fuse(*unrolled, limits, stricter) : Partition();
          unrolled && other.bundles.size() < plain.bundles.size()) {
        guards = std::move(stricter);
        return other;
      }
    }
    return plain;
  }

  double time_of(const Partition& whole) const {
    const fusion::CostModel model(hardware);
    double total = fusion::CostModel::kLaunch * static_cast<double>(whole.bundles.size());
    for (const fusion::Segment& each : std::views::join(whole.bundles)) {
      total += model.moving(static_cast<double>(guards.hint(fusion::bytes_moved(each.program))));
    }
    return total;
  }

  Partition fuse(Program p, const schedule::Limits& limits, Guards& trial) const {
    p = pass("split_interleaved_reductions", schedule::split_interleaved_reductions, p, trial);
    p = pass("split_long_scans", schedule::split_long_scans, p, trial);
    auto [buffers, segments] = pass("segment", fusion::segment, p, hardware, limits, trial);
    segments = pass("join_two_way", fusion::join_two_way, std::move(segments),
                    static_cast<int>(p.buffers.size()), hardware, history, trial);
    segments = pass("join_chains", fusion::join_chains, std::move(segments),
                    static_cast<int>(p.buffers.size()), device, history, trial);
    auto bundles = pass("bundle", fusion::bundle, std::move(segments), hardware, trial);
    for (fusion::Segment& each : std::views::join(bundles)) {
      if (bundles.size() >= kFewestToRebase && !each.is_routine() && each.members.empty()) {
        each = pass("rebase", fusion::rebase, std::move(each), trial);
      }
    }
    return {std::move(buffers), std::move(bundles)};
  }

  /// Fills in the schedule.
  Scheduled choose(Scheduled part) const {
    if (auto online =
            pass("sum_exponentials_online", schedule::sum_exponentials_online, part.program);
        online && !schedule_unguarded(part.program, device).has_rows_in_registers()) {
      // A store may no longer need the exponentials that were summed.
      part.program = pass("specialize", ir::specialize, *online, guards);
    }
    if (device.max_threads < kMostThreadsOfBlock) {
      DeviceProperties unlimited = device;
      unlimited.max_threads = kMostThreadsOfBlock;
      part.wanted_threads = schedule_unguarded(part.program, unlimited).threads();
    }
    part.schedule =
        pass("choose_schedule", schedule::choose_schedule, part.program, device, history, guards);
    return part;
  }

  /// All passes up to those after which kernels can no longer be merged.
  Kernel lower(const Scheduled& part, Kernel empty = {}) const {
    const schedule::Schedule& s = part.schedule;
    Program p = pass("specialize", ir::specialize, part.program, guards);
    if (s.has_rows_in_registers() || s.stages_rows()) {
      p = pass("expand_deviations", schedule::expand_deviations, p);
    }
    Kernel k = pass("lower", kernel::lower, p, s, std::move(empty), guards);
    k = pass("vectorize", kernel::vectorize, std::move(k), p.buffers, guards);
    if (s.stages_rows()) {
      k = pass("stage_rows", kernel::stage_rows, std::move(k), device.shared_bytes_per_block,
               guards);
    }
    if (const auto* loops = std::get_if<schedule::TwoWay>(&s.loops); loops && loops->loads_ahead) {
      k = pass("load_ahead", kernel::load_ahead, std::move(k), loops->shared_bytes(device));
    }
    for (kernel::Parameter& parameter : k.parameters) {
      parameter.buffer = parameter.buffer >= 0 ? part.buffers[parameter.buffer] : -1;
    }
    return k;
  }

  /// One kernel for all the `parts`.
  GeneratedKernel lower_together(std::vector<Scheduled> parts) const {
    std::vector<Kernel> members;
    for (const Scheduled& part : parts) {
      members.push_back(lower(part, members.empty() ? Kernel() : members.back().sibling()));
    }
    Kernel k =
        parts.size() > 1 ? pass("merge", kernel::merge, std::move(members)) : std::move(members[0]);
    std::optional<Size> folded;
    if (device.block_cap && guards.less(*device.block_cap, k.blocks)) {
      folded = k.blocks;
      k = pass("fold_grid", kernel::fold_grid, std::move(k), *device.block_cap);
    }
    k = pass("bind_sizes", kernel::bind_sizes, std::move(k));
    Description description(k, parts, device);
    description.folded_blocks = std::move(folded);
    return {std::move(k), std::move(parts), std::move(description)};
  }

  /// Their steps are alike, so they get one layout, and one launch.
  std::vector<GeneratedKernel> lower_recurrences(const fusion::Bundle& bundle) const {
    std::vector<Scheduled> parts;
    const bool is_narrow = std::ranges::all_of(bundle, [&](const fusion::Segment& each) {
      return schedule::choose_index_type(each.program, guards) == DType::U32;
    });
    int buffers = 0;
    Size bytes;
    for (const fusion::Segment& segment : bundle) {
      ir::PlacedStep step = ir::place_step(segment.program);
      const schedule::Schedule s{
          pass("schedule_recurrence", schedule::schedule_recurrence, *segment.recurrence(), step,
               std::ssize(bundle), device, guards),
          is_narrow ? DType::U32 : DType::U64};
      std::ranges::for_each(step.buffers, [&](int& each) { each += each < 0 ? 0 : buffers; });
      buffers += static_cast<int>(segment.buffers.size());
      bytes = bytes + fusion::bytes_moved(segment.program);
      parts.push_back({std::move(step.program), s, std::move(step.buffers), parts.size()});
    }
    GeneratedKernel all = lower_together(std::move(parts));
    all.description.bytes = bytes;
    return {std::move(all)};
  }

  std::vector<GeneratedKernel> lower_two_way(const fusion::Segment& segment) const {
    if (auto s = pass("choose_two_way_schedule", schedule::choose_two_way_schedule, segment.program,
                      device, history, guards)) {
      return {lower_together({{segment.program, *s, ir::natural_order(segment.buffers.size())}})};
    }
    std::vector<GeneratedKernel> kernels;
    for (const fusion::Segment& member : segment.members) {
      kernels.push_back(lower_together({choose({member.program, {}, member.buffers})}));
    }
    return kernels;
  }

  /// Schedules each for its share of the device. Those that then have one body are one kernel, and
  /// the others try again among themselves.
  std::vector<GeneratedKernel> lower_matmuls(std::vector<Scheduled> parts) const {
    if (parts.size() == 1) {
      return {lower_together({choose(std::move(parts[0]))})};
    }
    const auto work = [&](const Scheduled& part) {
      return guards.hint(ir::multiplications(part.program.graph));
    };
    const int64_t total =
        std::transform_reduce(parts.begin(), parts.end(), int64_t{0}, std::plus(), work);
    Guards trial = guards;
    std::vector<Kernel> kernels;
    std::vector<Scheduled> alike;
    std::vector<Scheduled> others;
    for (Scheduled& part : parts) {
      DeviceProperties share = hardware;
      share.copies_boxes = false;  // a block could not pick its own maps
      share.multiprocessors =
          std::max(1, static_cast<int>(hardware.multiprocessors * work(part) / total));
      const Driver own({settings, share, history, trial});
      GeneratedKernel each = own.lower_together({own.choose(std::move(part))});
      const bool joins =
          kernels.empty() ||
          (!device.block_cap && kernel::have_one_body(kernels[0], each.kernel) &&
           (kernels.size() + 1) * (each.kernel.parameters.size() + 1) <= kMostMergedParameters);
      (joins ? alike : others).push_back(std::move(each.parts[0]));
      if (joins) {
        kernels.push_back(std::move(each.kernel));
      }
    }
    if (others.empty()) {
      guards = std::move(trial);
      Kernel k = pass("share_body", kernel::share_body, kernels);
      Description description(k, alike, device);
      return {{std::move(k), std::move(alike), std::move(description)}};
    }
    std::vector<GeneratedKernel> all = lower_matmuls(std::move(alike));
    std::ranges::move(lower_matmuls(std::move(others)), std::back_inserter(all));
    return all;
  }

  std::vector<GeneratedKernel> lower_bundle(const fusion::Bundle& bundle) const {
    std::vector<Scheduled> parts;
    int buffers = 0;
    for (const fusion::Segment& segment : bundle) {
      std::vector<int> numbers(segment.buffers.size());
      std::iota(numbers.begin(), numbers.end(), buffers);
      buffers += static_cast<int>(numbers.size());
      parts.push_back({segment.program, {}, std::move(numbers), parts.size()});
    }
    if (fusion::multiplies(bundle[0])) {
      return lower_matmuls(std::move(parts));
    }
    int threads = 0;
    for (Scheduled& part : parts) {
      const schedule::Schedule& s = (part = choose(std::move(part))).schedule;
      threads = std::max(threads, s.can_share_launch(s.threads()) ? s.threads() : 0);
    }
    const auto shares = [&](const Scheduled& p) { return p.schedule.can_share_launch(threads); };
    std::vector sharing(parts.begin(), std::stable_partition(parts.begin(), parts.end(), shares));
    std::vector<GeneratedKernel> kernels;
    if (sharing.size() > 1) {
      std::ranges::for_each(sharing,
                            [&](auto& p) { p.schedule = p.schedule.with_threads(threads); });
      if (auto merged = lower_together(std::move(sharing));
          merged.kernel.parameters.size() <= kMostMergedParameters) {
        parts.erase(parts.begin(), parts.begin() + std::ssize(merged.parts));
        kernels.push_back(std::move(merged));
      }
    }
    for (Scheduled& part : parts) {
      kernels.push_back(lower_together({std::move(part)}));
    }
    return kernels;
  }

  /// For a choice between things that each suit any call.
  schedule::Schedule schedule_unguarded(const Program& p, const DeviceProperties& on) const {
    Guards trial = guards;
    return choose_schedule(p, on, history, trial);
  }

  void require_limits(const Kernel& k) const {
    ensure(!guards.less(device.shared_bytes_per_block, k.shared_bytes), "a kernel needs ",
           guards.hint(k.shared_bytes),
           " bytes of shared memory, which is more than the device has");
    ensure(!guards.less(device.max_blocks, k.blocks), "a kernel needs ", guards.hint(k.blocks),
           " blocks, which is more than the device can launch");
    ensure(k.parameters.size() <= device::kMostArguments, "a kernel has ", k.parameters.size(),
           " parameters, which is too many");
  }

  const DeviceProperties device = limited(hardware, settings);
  const PassRunner pass{settings};
};

}  // namespace

Partition partition(const Program& traced, const Arithmetic& arithmetic, const Request& request) {
  const Timer timer(request.settings, "fusing");
  dump_math(traced, request.settings);
  Partition whole = Driver(request).partition(traced, arithmetic);
  dump_segments(whole, request.settings);
  return whole;
}

GeneratedBundle generate(const fusion::Bundle& bundle, bool starts_early, const Request& request) {
  /// These move in a few microseconds, so a better kernel would never win back its compilation.
  constexpr int64_t kFewBytes = 8 << 20;
  Size bytes;
  for (const fusion::Segment& segment : bundle) {
    bytes = bytes + fusion::bytes_moved(segment.program);
  }
  request.guards.waive_remainders(bytes - kFewBytes, request.history.varied);
  return Driver(request).generate(bundle, starts_early);
}

}  // namespace jitfuse::compile
