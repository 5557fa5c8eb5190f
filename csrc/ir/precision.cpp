#include "ir/precision.h"

#include <algorithm>

namespace jitfuse::ir {
namespace {

/// What a node's users need of it, from the least to the most.
enum class Need : uint8_t {
  BFloat16,  ///< it is rounded to bfloat16 at once
  Bits16,    ///< it is part of an operator whose result has 16 bits
  Full,      ///< all the bits of its own dtype
  Eager,     ///< something observes its rounding
};

bool observes(const Graph& graph, const Node& node) {
  if (node.op == Op::Cast) {
    // Between floats, only a cast that shows a 16-bit value with more bits can reveal a difference.
    return !is_floating(node.dtype) || is_reduced(graph[node.operands[0]].dtype);
  }
  return (info(node.op).traits & Primitive::Step) != 0;
}

Need need_of_operands(const Graph& graph, const Node& node, Need own) {
  if (node.op == Op::Library && (std::holds_alternative<Foreign>(node.library->routine.kind) ||
                                 std::holds_alternative<Recurrence>(node.library->routine.kind))) {
    return Need::Eager;  // it may compare them
  }
  if (node.op == Op::Library || node.op == Op::Matmul) {
    return Need::Full;  // its sums are not eager's to the bit, however its operands round
  }
  if (own == Need::Eager || observes(graph, node)) {
    return Need::Eager;
  }
  if (node.op == Op::Narrow || (node.op == Op::Cast && is_reduced(node.dtype))) {
    return node.dtype == DType::BF16 ? Need::BFloat16 : Need::Bits16;
  }
  // Only within one operator is it known that no subtraction magnifies an error.
  return own == Need::Full ? own : Need::Bits16;
}

int call_of(const Node& node) { return node.origin ? node.origin->call : -1; }

struct Uses {
  Need need = Need::BFloat16;
  int count = 0;
};

std::vector<Uses> uses_of(const Program& program) {
  const Graph& graph = program.graph;
  std::vector<Uses> uses(graph.size());
  for (const Store& store : program.stores) {
    uses[store.value].need = Need::Full;
    ++uses[store.value].count;
  }
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (uses[id].count == 0 || node.operands.empty()) {
      continue;
    }
    const Need need = need_of_operands(graph, node, uses[id].need);
    for (const Id operand : node.operands) {
      const bool crosses = node.op != Op::Narrow && node.op != Op::Cast &&
                           call_of(node) != call_of(graph[operand]) && need != Need::Eager;
      uses[operand].need = std::max(uses[operand].need, crosses ? Need::Full : need);
      ++uses[operand].count;
    }
  }
  return uses;
}

Op approximate(Op op, Need need) {
  if (op == Op::Tanh && need == Need::BFloat16) {
    return Op::FastTanh;  // its error of 2^-11 is too much for half
  }
  if (op == Op::Exp && need <= Need::Bits16) {
    return Op::FastExp;
  }
  return op == Op::Div && need <= Need::Bits16 ? Op::FastDiv : op;
}

/// Whether `id` is a 16-bit product that nothing else uses.
bool is_private_product(const Graph& graph, const std::vector<Uses>& uses, Id id) {
  for (const Op expected : {Op::Widen, Op::Narrow, Op::Mul}) {
    if (graph[id].op != expected || uses[id].count != 1) {
      return false;
    }
    id = graph[id].operands[0];
  }
  return true;
}

}  // namespace

std::vector<bool> observed_roundings(const Program& program) {
  const std::vector<Uses> uses = uses_of(program);
  std::vector<bool> observed(uses.size());
  for (Id id = 0; id < program.graph.size(); ++id) {
    observed[id] = uses[id].need == Need::Eager && is_reduced(program.graph[id].dtype);
  }
  return observed;
}

Program settle_precision(const Program& program) {
  const std::vector<Uses> uses = uses_of(program);
  return transform(program, [&](Graph& graph, Id id, Node node) {
    if (node.op == Op::Exact) {
      return node.operands[0];
    }
    const Need need = uses[id].need;
    if (node.op == Op::Narrow && need == Need::Eager) {
      node.op = Op::Cast;
    }
    if (node.dtype != DType::F32 || need > Need::Bits16) {
      return graph.add(std::move(node));
    }
    node.op = approximate(node.op, need);
    for (size_t side = 0; node.op == Op::Add && side < 2; ++side) {
      if (is_private_product(program.graph, uses, program.graph[id].operands[side])) {
        const Id narrowed = graph[node.operands[side]].operands[0];
        const Node& product = graph[graph[narrowed].operands[0]];
        node.op = Op::Fma;
        node.operands = {product.operands[0], product.operands[1], node.operands[1 - side]};
      }
    }
    return graph.add(std::move(node));
  });
}

}  // namespace jitfuse::ir
