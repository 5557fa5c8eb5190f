#include "schedule/pointwise.h"

#include <algorithm>
#include <numeric>
#include <ostream>

#include "ir/simplify.h"
#include "support/text.h"

namespace jitfuse::schedule {
namespace {

/// Below this many points a kernel ends in about the time of its launch, however it is written.
constexpr int64_t kSmall = 1 << 18;
/// The longest axis that is unrolled, or stride that is fixed, to make strided accesses wide.
constexpr int64_t kLongestUnrolledAxis = 8;
/// What one thread may be given: instructions (they cost compile time), and bytes (registers).
constexpr int64_t kMostInstructions = 4096;
constexpr int64_t kMostBytes = 256;
/// A universal kernel has a parameter for each stride of each access.
constexpr size_t kMostUniversalStrides = 128;

bool has_one_shape(const ir::Program& program) {
  const Shape& shape = program.graph[program.stores[0].value].shape;
  return std::ranges::all_of(
      program.stores, [&](const ir::Store& s) { return program.graph[s.value].shape == shape; });
}

std::vector<int> without(std::vector<int> axes, const std::vector<int>& others) {
  std::erase_if(axes, [&](int axis) { return std::ranges::count(others, axis); });
  return axes;
}

/// Whether a thread should own all of `axis`, which is short, and has `inside` points within it.
bool gains_by_unrolling(int axis, int64_t extent, int64_t inside, const Survey& survey) {
  if (survey.switched.contains(axis) && inside < kWarp) {
    // Otherwise each thread would branch on its own.
    return survey.switched.at(axis) * inside % kWidestAccess != 0;
  }
  // Interleaved on one side and planar on the other, like the channels of an image.
  return extent <= kLongestUnrolledAxis &&
         std::ranges::any_of(survey.loads, [&](const Access& load) {
           const bool unit = load.strides[axis] == 1;
           const bool has_unit = std::ranges::count(load.strides, 1) > 0;
           return load.streams() && load.strides[axis] != 0 && has_unit && unit != (inside == 1);
         });
}

std::vector<int> choose_unrolled(const ir::Program& program, const Survey& survey,
                                 const History& history, Guards& guards) {
  const ir::Store& first = program.stores[0];
  const Shape& shape = program.graph[first.value].shape;
  std::vector<int> unrolled;
  int64_t copies = 1;
  int64_t inside = 1;
  for (auto axis = first.order.rbegin(); axis != first.order.rend(); ++axis) {
    const int64_t extent = guards.hint(shape[*axis]);
    // The outermost axis is usually the batch, which is the first to change.
    const bool fixable = shape[*axis].constant() || (history.may_fix(shape[*axis]) &&
                                                     inside * extent < guards.hint(product(shape)));
    const int64_t grown = survey.switched.contains(*axis) ? 1 : extent;
    if (extent > 1 && fixable && copies * extent <= kLongestUnrolledConcat &&
        copies * grown * survey.instructions <= kMostInstructions &&
        gains_by_unrolling(*axis, extent, inside, survey)) {
      copies *= guards.pin(shape[*axis]);
      unrolled.push_back(*axis);
    }
    inside *= extent;
  }
  return unrolled;
}

/// Fixes short strides along a vector, as in `points[:, 0]`, so that wide loads can cover them.
void fix_short_strides(int inner, const Size& extent, const Survey& survey, const History& history,
                       Guards& guards) {
  const Size axis = Size::variable(inner, extent);
  for (const Access& load : survey.loads) {
    if (inner >= std::ssize(load.strides) || load.strides[inner] > kLongestUnrolledAxis) {
      continue;
    }
    for (ir::Term term : load.offset.terms()) {
      if (std::erase(term.factors, *axis.atom()) == 1 && !term.on_device() &&
          history.may_fix(Size({term}))) {
        guards.pin(Size({term}));
      }
    }
  }
}

/// In an outer product, a point reads far more from the caches than it moves through memory.
void choose_reuse(Pointwise& schedule, const ir::Program& program, const Survey& survey, int inner,
                  const Guards& guards) {
  constexpr int kReuse = 4;  // rows to a thread; more of them cost registers
  constexpr int kLongReuse = 8;
  constexpr int64_t kFewestGroups = 4;  // of rows, so that the last wastes little
  const ir::Store& first = program.stores[0];
  const Shape& shape = program.graph[first.value].shape;
  int64_t most = 2 * (survey.streamed_bytes() + bytes(program.graph[first.value].dtype));
  for (const int axis : without(first.order, {inner})) {
    int64_t shared = 0;
    int64_t lines = 0;  // the bytes that those loads step over from one point to the next
    for (const Access& load : survey.loads) {
      if (load.strides[inner] != 0 && load.strides[axis] == 0) {
        shared += load.bytes;
        lines = std::max(lines, load.strides[inner] * load.bytes);
      }
    }
    // A warp's load of scattered lines is slow, as with the weights of a thin linear layer.
    int reuse = lines > kWidestAccess ? kLongReuse : kReuse;
    while (reuse > kReuse &&
           (guards.hint(shape[axis]) < kFewestGroups * reuse ||
            survey.instructions * schedule.vector_width * reuse > 2 * kMostInstructions)) {
      reuse /= 2;
    }
    if (shared > most && guards.hint(shape[axis]) >= kFewestGroups * kReuse &&
        survey.instructions * schedule.vector_width * kReuse <= kMostInstructions) {
      most = shared;
      schedule.reused_axis = axis;
      schedule.reuse = reuse;
    }
  }
}

/// The widest type moves 16 bytes at a time, so that every access of a warp is contiguous. One
/// point is a `run` of neighbouring elements, and does the survey's work `repeats` times.
void choose_work_per_thread(Pointwise& schedule, const ir::Program& program, const Survey& survey,
                            int64_t run, int64_t repeats, const Size& all_points, Guards& guards) {
  // A few laborious points end sooner with a thread each.
  const bool thin = run == 1 && repeats * survey.work >= kLaborious &&
                    guards.hint(all_points) < kSmall && guards.less(all_points, kSmall);
  const int widest = widest_type(program, survey);
  int64_t written = 0;
  for (const ir::Store& store : program.stores) {
    written += bytes(program.buffers[store.buffer].dtype) * std::max(run, repeats);
  }
  const auto affordable = [&](int64_t points) {
    return !thin && points * repeats * survey.instructions <= kMostInstructions &&
           points * (survey.streamed_bytes() * repeats + written) <= 2 * kMostBytes;
  };
  schedule.vector_width = kWidestAccess / std::gcd(kWidestAccess, static_cast<int>(run) * widest);
  while (schedule.vector_width > 1 && !affordable(schedule.vector_width)) {
    schedule.vector_width /= 2;
  }
  // Only four additions make one access. Fewer would each go to all the sectors that a warp covers.
  if (schedule.vector_width == 2 &&
      std::ranges::any_of(program.stores, [&](const ir::Store& store) {
        return puts(program.graph[store.value].op);
      })) {
    schedule.vector_width = 1;
  }
  schedule.staged = run * schedule.vector_width * widest > kWidestAccess;
  constexpr int kStagingThreads = 128;  // each of which needs shared memory for its run
  schedule.threads = schedule.staged ? kStagingThreads : schedule.threads;
  // One wide load for each thread covers the latency. Several narrow ones of the same lines do not.
  const bool narrow_loads = std::ranges::any_of(
      survey.loads, [](const Access& load) { return load.streams() && !load.aligned; });
  if (narrow_loads && schedule.unrolled_axes.empty() &&
      affordable(int64_t{2} * schedule.vector_width)) {
    schedule.unroll = 2;
  }
}

/// Whether vectors would straddle long rows along `inner`, each with an operand of its own.
bool has_odd_rows(const Pointwise& schedule, const Survey& survey, int inner, const Size& length,
                  Guards& guards) {
  constexpr int kWarpsToARow = 8;  // of which one takes both branches
  const bool per_row = std::ranges::any_of(survey.loads, [&](const Access& load) {
    return load.strides[inner] == 0 && load.offset.on_device();
  });
  return per_row && schedule.vector_width > 1 && schedule.unroll == 1 && schedule.reuse == 1 &&
         !guards.less(length, int64_t{kWarpsToARow} * kWarp * schedule.vector_width) &&
         !guards.divisible(length, schedule.vector_width);
}

/// `shape` as the flat axis covers it.
Shape coarsened(Shape shape, const Pointwise& schedule) {
  for (const int axis : schedule.unrolled_axes) {
    shape[axis] = 1;
  }
  if (schedule.reused_axis >= 0) {
    Size& extent = shape[schedule.reused_axis];
    extent = ceil_quotient(extent, schedule.reuse);
    extent = extent.constant() ? extent : Size::opaque(extent, 1);
  }
  return shape;
}

/// Everything of a schedule that is built for the call's own layouts, once its axes are unrolled.
void tailor(Pointwise& schedule, const ir::Program& program, const Survey& survey,
            const History& history, Guards& guards) {
  const ir::Store& first = program.stores[0];
  const Shape& shape = program.graph[first.value].shape;
  const int64_t elements = guards.hint(product(shape));
  const int64_t copies = elements / guards.hint(product(coarsened(shape, schedule)));
  std::vector<int> order = first.order;
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  const bool runs = std::is_permutation(schedule.unrolled_axes.begin(),
                                        schedule.unrolled_axes.end(), order.rbegin());
  // The survey has counted the loads and instructions of all pieces already.
  const bool switches = std::ranges::any_of(
      schedule.unrolled_axes, [&](int axis) { return survey.switched.contains(axis); });
  choose_work_per_thread(schedule, program, survey, runs ? copies : 1, switches ? 1 : copies,
                         product(coarsened(shape, schedule)), guards);

  order = without(order, schedule.unrolled_axes);
  if (order.empty() || !has_one_shape(program)) {
    return;
  }
  const int inner = order.back();
  fix_short_strides(inner, shape[inner], survey, history, guards);
  if (!schedule.unrolled_axes.empty()) {
    return;
  }
  if (elements >= kSmall && !has_unrepeatable_store(program)) {
    choose_reuse(schedule, program, survey, inner, guards);
  }
  if (order.size() > 1 && has_odd_rows(schedule, survey, inner, shape[inner], guards)) {
    schedule.odd_row = guards.resolve(shape[inner]);
  }
  schedule.unroll = schedule.reuse > 1 ? 1 : schedule.unroll;
}

}  // namespace

const char* pointwise_refusal(const Cohort& host, const Cohort& guest) {
  const bool alike = product(*host.shapes[0]) == product(*guest.shapes[0]);
  return alike ? nullptr : "they have different numbers of elements";
}

Pointwise schedule_pointwise(const ir::Program& program, const Survey& survey,
                             const History& history, Guards& guards) {
  const Shape& shape = program.graph[program.stores[0].value].shape;
  Pointwise schedule;
  if (has_one_shape(program)) {
    schedule.unrolled_axes = choose_unrolled(program, survey, history, guards);
  }
  const size_t strides = (survey.loads.size() + program.stores.size()) * (shape.size() + 1);
  schedule.universal =
      schedule.unrolled_axes.empty() && strides <= kMostUniversalStrides &&
      (history.exhausted || (history.unsettled && guards.less(product(shape), kSmall)));
  if (!schedule.universal) {
    tailor(schedule, program, survey, history, guards);
  }
  constexpr int64_t kLongCode = 1000;
  schedule.is_long =
      survey.instructions >= kLongCode && survey.loads.size() > kLongestUnrolledConcat;
  schedule.points = product(coarsened(guards.resolve(shape), schedule));
  return schedule;
}

std::optional<Pointwise> schedule_narrow_rows(const ir::Program& program, const Survey& survey,
                                              const History& history, Guards& guards) {
  constexpr int64_t kLargestWindow = 64;  // a pooling over 8 by 8
  constexpr int64_t kLongestOddRow = 16;  // longer ones pay for their ragged ends
  const Domain& domain = *survey.domain;
  const std::vector<int> order = memory_order(domain.shape, survey.loads);
  const int64_t length = guards.hint(domain.length());
  const bool runs =
      std::is_permutation(domain.reduced.begin(), domain.reduced.end(), order.rbegin());
  const int64_t row_bytes = length * widest_type(program, survey);
  // Where a row is a few wide accesses, as many threads can share it.
  const bool narrow =
      runs ? row_bytes <= int64_t{2} * kWidestAccess ||
                 (row_bytes % kWidestAccess != 0 && length <= kLongestOddRow)
           : length <= (domain.length().constant() ? kLargestWindow : kLongestUnrolledAxis);
  const bool fixable = domain.length().constant() ||
                       (history.may_fix(domain.length()) && !domain.is_reduced(order[0]));
  if (domain.scans || !narrow || !fixable || length * survey.instructions > kMostInstructions) {
    return std::nullopt;
  }
  Pointwise schedule{.unrolled_axes = domain.reduced, .kept = without(order, domain.reduced)};
  for (const int axis : domain.reduced) {
    guards.pin(domain.shape[axis]);
  }
  schedule.points = guards.resolve(domain.rows());
  choose_work_per_thread(schedule, program, survey, runs ? length : 1, length, schedule.points,
                         guards);
  return schedule;
}

std::vector<std::vector<Size>> elements_of(const ir::Program& program, const ir::Store& store,
                                           const Pointwise& schedule, const Size& flat) {
  const auto domain = domain_of(program.graph);
  const Shape& own = program.graph[store.value].shape;
  const Shape& shape = domain ? domain->shape : own;
  std::vector<std::vector<Size>> elements{
      unravel(flat, coarsened(shape, schedule), domain ? schedule.kept : store.order)};
  const auto multiply = [&](int axis, int64_t count, const auto& coordinate) {
    std::vector<std::vector<Size>> more;
    for (const std::vector<Size>& element : elements) {
      for (int64_t at = 0; at < count; ++at) {
        more.emplace_back(element)[axis] = coordinate(element[axis], at);
      }
    }
    elements = std::move(more);
  };
  if (!domain || product(own) != domain->rows()) {
    for (const int axis : schedule.unrolled_axes) {
      multiply(axis, *shape[axis].constant(), [](const Size& /*zero*/, int64_t at) { return at; });
    }
  }
  if (const int axis = schedule.reused_axis; axis >= 0) {
    // Past the end, a thread stores the last element again.
    multiply(axis, schedule.reuse, [&](const Size& group, int64_t at) {
      return minimum(group * schedule.reuse + at, shape[axis] - 1);
    });
  }
  const std::vector<Size> placed = domain ? domain->coordinates_of(own).value() : axes_of(own);
  for (std::vector<Size>& element : elements) {
    std::vector<Size> coordinates = placed;
    for (Size& coordinate : coordinates) {
      coordinate = substitute(coordinate, element);
    }
    element = std::move(coordinates);
  }
  return elements;
}

std::ostream& operator<<(std::ostream& out, const Pointwise& schedule) {
  out << (schedule.universal ? "universal" : "pointwise") << ", points as [block, unroll "
      << schedule.unroll << ", thread " << schedule.threads << ", vector " << schedule.vector_width
      << ']';
  if (!schedule.unrolled_axes.empty()) {
    out << ", axes (" << join(schedule.unrolled_axes) << ") unrolled";
  }
  if (schedule.reuse > 1) {
    out << ", loads reused " << schedule.reuse << " times";
  }
  return out << (schedule.odd_row != 0 ? ", odd rows" : "") << (schedule.staged ? ", staged" : "");
}

}  // namespace jitfuse::schedule
