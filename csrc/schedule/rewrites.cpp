#include "schedule/rewrites.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "ir/builder.h"
#include "ir/simplify.h"

namespace jitfuse::schedule {
namespace {

Value count_of(Value x, std::span<const int> axes) {
  return cast(argument(*x.graph, product(x.shape(), axes), DType::I64), x.dtype());
}

Value mean(Value x, std::span<const int> axes) {
  return reduce(Op::Sum, x, axes) / count_of(x, axes);
}

bool sums_exponentials(const ir::Graph& graph, const ir::Node& node) {
  return node.op == Op::Sum &&
         (graph[node.operands[0]].op == Op::Exp || graph[node.operands[0]].op == Op::FastExp);
}

/// Whether a large load skips a few elements after each long row, as a slice of a volume does.
bool is_cropped(const Domain& domain, std::span<const int> order, std::span<const Access> loads,
                const Guards& guards) {
  constexpr int64_t kLongRow = 128;
  constexpr int64_t kManyElements = 1 << 24;  // so that a second launch does not show
  const int64_t length = guards.hint(domain.shape[order.back()]);
  return length >= kLongRow && guards.hint(product(domain.shape)) >= kManyElements &&
         std::ranges::any_of(loads, [&](const Access& load) {
           const int64_t pitch = load.strides[order[order.size() - 2]];
           return load.streams() && load.strides[order.back()] == 1 && length < pitch &&
                  pitch < 2 * length;
         });
}

/// Whether something is loaded both at a point and at the next one along `axis`.
bool reads_neighbours(const ir::Graph& graph, std::span<const Access> loads, int axis) {
  return std::ranges::any_of(loads, [&](const Access& load) {
    return load.strides[axis] > 0 && std::ranges::any_of(loads, [&](const Access& other) {
             return graph[other.visit.node].buffer() == graph[load.visit.node].buffer() &&
                    other.start == load.start + load.strides[axis];
           });
  });
}

/// The sums of two slices at a time along `axis`, which then load once what they share. An odd
/// last slice goes with zeros. More at a time are no faster.
Value add_pairs(Value x, int axis, Guards& guards) {
  Shape shape = x.shape();
  const Size extent = shape[axis];
  shape[axis] = guards.extent(ceil_quotient(extent, 2));
  std::vector<Size> at = axes_of(shape);
  const Size due = 2 * at[axis];
  at[axis] = minimum(due, extent - 2);
  const Value is_alone = index_value(*x.graph, shape, due - at[axis]) > 0;
  const Value first = where(is_alone, 0, reindex(x, shape, at));
  at[axis] = at[axis] + 1;
  return first + reindex(x, shape, at);
}

/// The axes that are better reduced before the others, if any are.
std::vector<int> first_stage(const Domain& domain, std::span<const Access> loads,
                             const Guards& guards) {
  constexpr int64_t kShortRun = 64;  // elements, which use a small part of each line of the cache
  constexpr int64_t kLongStride = 256;  // runs to a row, below which a second launch costs more
  std::vector<int> outer = memory_order(domain.shape, loads);
  if (domain.rows() == 1 && is_cropped(domain, outer, loads, guards)) {
    return {outer.back()};
  }
  std::vector<int> inner;
  for (; !outer.empty() && domain.is_reduced(outer.back()); outer.pop_back()) {
    inner.push_back(outer.back());
  }
  std::erase_if(outer, [&](int axis) { return !domain.is_reduced(axis); });
  const bool is_interleaved = !inner.empty() &&
                              guards.hint(product(domain.shape, inner)) <= kShortRun &&
                              guards.hint(product(domain.shape, outer)) >= kLongStride;
  return is_interleaved ? outer : std::vector<int>();
}

}  // namespace

ir::Program split_interleaved_reductions(const ir::Program& program, Guards& guards) {
  return transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    if (!reduces(node.op) || reduced_axes(graph, node).size() < 2) {
      return graph.add(std::move(node));
    }
    const Domain domain = domain_of(graph, node);
    const std::vector<Access> loads = loads_of(graph, node.operands[0], guards);
    const std::vector<int> sooner = first_stage(domain, loads, guards);
    if (sooner.empty()) {
      return graph.add(std::move(node));
    }
    std::vector<int> later = domain.reduced;
    std::erase_if(later, [&](int axis) { return std::ranges::count(sooner, axis) > 0; });
    graph.set_origin(origin_of(node));
    Value x{&graph, node.operands[0]};
    if (const int axis = memory_order(domain.shape, loads)[0];
        node.op == Op::Sum && domain.rows() == 1 && reads_neighbours(graph, loads, axis) &&
        guards.less(2, domain.shape[axis])) {
      x = add_pairs(x, axis, guards);
    }
    const Value first = reduce(node.op, x, sooner);
    if (node.op != Op::Deviation) {
      return reduce(node.op, first, later).id;
    }
    // The spread within each part, and that of the parts' means.
    const Value within = reduce(Op::Sum, first, later);
    return (within + reduce(Op::Deviation, mean(x, sooner), later) * count_of(x, sooner)).id;
  });
}

ir::Program split_long_scans(const ir::Program& program, const Guards& guards) {
  constexpr int64_t kChunk = 4096;     // elements, which a block scans in a few steps
  constexpr int64_t kEnoughRows = 64;  // with a block each, to keep the device busy
  return transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    if (node.op != Op::CumSum || guards.hint(node.shape[node.axis()]) < 16 * kChunk ||
        guards.hint(domain_of(graph, node).rows()) >= kEnoughRows) {
      return graph.add(std::move(node));
    }
    graph.set_origin(origin_of(node).loosened());
    const int axis = node.axis();
    Shape shape = node.shape;
    const Size chunks = ceil_quotient(shape[axis], kChunk);
    shape[axis] = chunks.constant() ? chunks : Size::opaque(chunks, 1);
    shape.insert(shape.begin() + axis + 1, kChunk);
    // The last chunk is filled up with the last element, after which no sum is used.
    std::vector<Size> at = axes_of(shape);
    at[axis] = minimum(at[axis] * kChunk + at[axis + 1], node.shape[axis] - 1);
    at.erase(at.begin() + axis + 1);
    const Value x = reindex({&graph, node.operands[0]}, shape, at);
    const Value through = cumsum(reduce(Op::Sum, x, std::array{axis + 1}), axis);

    at = axes_of(shape);
    const Size chunk = at[axis];
    at[axis] = chunk - minimum(chunk, 1);
    at[axis + 1] = 0;
    const Value before =
        where(index_value(graph, shape, chunk) > 0, reindex(through, shape, at), 0);
    at = axes_of(node.shape);
    at.insert(at.begin() + axis + 1, remainder(at[axis], kChunk));
    at[axis] = quotient(at[axis], kChunk);
    return reindex(before + cumsum(x, axis + 1), node.shape, at).id;
  });
}

std::optional<ir::Program> unroll_short_reductions(const ir::Program& program,
                                                   const History& history, Guards& guards) {
  constexpr int64_t kLongest = 16;  // a longer one is more code than a launch is worth
  /// Beyond so many elements, the wide accesses of a schedule for narrow rows gain more.
  constexpr int64_t kMostElements = 1 << 20;
  static const std::map<Op, Op> steps{
      {Op::Sum, Op::Add}, {Op::Prod, Op::Mul}, {Op::Amax, Op::Max}, {Op::Amin, Op::Min}};

  bool any = false;
  ir::Program unrolled = transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    if (!steps.contains(node.op)) {
      return graph.add(std::move(node));
    }
    const Domain domain = domain_of(graph, node);
    // The outermost axis is usually the batch, which is the first to change.
    const bool fixable =
        domain.length().constant() || (history.may_fix(domain.length()) && !domain.is_reduced(0));
    if (!fixable || guards.hint(domain.length()) > kLongest ||
        !guards.less(product(domain.shape), kMostElements)) {
      return graph.add(std::move(node));
    }
    any = true;
    graph.set_origin(origin_of(node));
    const Value x{&graph, node.operands[0]};
    Shape fixed = domain.shape;
    for (const int axis : domain.reduced) {
      fixed[axis] = guards.pin(fixed[axis]);
    }
    Value total = x.like(int64_t{0});
    for (int64_t at = 0; at < guards.hint(domain.length()); ++at) {
      std::vector<Size> coordinates = unravel(at, fixed, domain.reduced);
      for (const int axis : domain.kept()) {
        coordinates[axis] = Size::variable(axis, fixed[axis]);
      }
      const Value element = reindex(x, node.shape, coordinates);
      total = at == 0 && node.op != Op::Sum ? element : apply(steps.at(node.op), {total, element});
    }
    return total.id;
  });
  return any ? std::optional(specialize(unrolled, guards)) : std::nullopt;
}

std::optional<ir::Program> sum_exponentials_online(const ir::Program& program) {
  if (std::ranges::none_of(std::views::iota(0, program.graph.size()), [&](Id id) {
        return sums_exponentials(program.graph, program.graph[id]);
      })) {
    return std::nullopt;
  }
  std::map<Id, Id> maxima;  // by their operand
  bool any = false;
  ir::Program online = transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    if (node.op == Op::Amax) {
      const Id operand = node.operands[0];
      return maxima[operand] = graph.add(std::move(node));
    }
    if (!sums_exponentials(graph, node)) {
      return graph.add(std::move(node));
    }
    const Domain domain = domain_of(graph, node);
    const ir::Node exponent = graph[graph[node.operands[0]].operands[0]];
    if (exponent.op != Op::Sub || !maxima.contains(exponent.operands[0]) ||
        graph[exponent.operands[1]].op != Op::Reindex ||
        domain.varies(graph[exponent.operands[1]].indices)) {
      return graph.add(std::move(node));
    }
    any = true;
    graph.set_origin(origin_of(node));
    const Value top{&graph, maxima.at(exponent.operands[0])};
    const Value shift = reindex({&graph, exponent.operands[1]}, node.shape, axes_of(node.shape));
    const Value total = reduce(Op::SumExp, {&graph, exponent.operands[0]}, domain.reduced);
    return (where(eq(top, HUGE_VAL), 1, total) * exp(top - shift)).id;
  });
  return any ? std::optional(std::move(online)) : std::nullopt;
}

ir::Program expand_deviations(const ir::Program& program) {
  return transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    if (node.op != Op::Deviation) {
      return graph.add(std::move(node));
    }
    graph.set_origin(origin_of(node));
    const std::vector<int> axes = reduced_axes(graph, node);
    const Value x{&graph, node.operands[0]};
    const Value distance = x - broadcast(mean(x, axes), x.shape());
    const Value drift = reduce(Op::Sum, distance, axes);
    const Value squares = reduce(Op::Sum, distance * distance, axes);
    return max(squares - drift * (drift / count_of(x, axes)), 0).id;
  });
}

}  // namespace jitfuse::schedule
