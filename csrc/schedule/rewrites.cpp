#include "schedule/rewrites.h"

#include "ir/builder.h"
#include "schedule/survey.h"

namespace jitfuse::schedule {
namespace {

using ir::Op;
using ir::Value;

Value count_of(Value x, std::span<const int> axes) {
  return cast(argument(*x.graph, product(x.shape(), axes), ir::DType::I64), x.dtype());
}

Value mean(Value x, std::span<const int> axes) {
  return reduce(Op::Sum, x, axes) / count_of(x, axes);
}

}  // namespace

ir::Program split_interleaved_reductions(const ir::Program& program, const ir::Guards& guards) {
  constexpr int64_t kShortRun = 64;  // elements
  constexpr int64_t kLongStride = 256;
  return transform(program, [&](ir::Graph& graph, ir::Id /*old*/, ir::Node node) {
    if (!reduces(node.op)) {
      return graph.add(std::move(node));
    }
    const Domain domain = domain_of(graph, node);
    std::vector<int> outer = memory_order(domain.shape, loads_of(graph, node.operands[0], guards));
    std::vector<int> inner;
    for (; !outer.empty() && domain.is_reduced(outer.back()); outer.pop_back()) {
      inner.push_back(outer.back());
    }
    std::erase_if(outer, [&](int axis) { return !domain.is_reduced(axis); });
    if (inner.empty() || guards.hint(product(domain.shape, inner)) > kShortRun ||
        guards.hint(product(domain.shape, outer)) < kLongStride) {
      return graph.add(std::move(node));
    }
    graph.set_origin(node.origin ? *node.origin : ir::Origin());
    const Value x{&graph, node.operands[0]};
    const Value first = reduce(node.op, x, outer);
    if (node.op != Op::Deviation) {
      return reduce(node.op, first, inner).id;
    }
    // The spread within each part, and that of the parts' means.
    const Value within = reduce(Op::Sum, first, inner);
    return (within + reduce(Op::Deviation, mean(x, outer), inner) * count_of(x, outer)).id;
  });
}

ir::Program expand_deviations(const ir::Program& program) {
  return transform(program, [&](ir::Graph& graph, ir::Id /*old*/, ir::Node node) {
    if (node.op != Op::Deviation) {
      return graph.add(std::move(node));
    }
    graph.set_origin(node.origin ? *node.origin : ir::Origin());
    const std::vector<int> axes = reduced_axes(graph, node);
    const Value x{&graph, node.operands[0]};
    const Value distance = x - broadcast(mean(x, axes), x.shape());
    return reduce(Op::Sum, distance * distance, axes).id;
  });
}

}  // namespace jitfuse::schedule
