#include "ir/graph.h"

#include <algorithm>
#include <bit>

#include "ir/simplify.h"
#include "ir/verifier.h"
#include "support/hash.h"

namespace jitfuse::ir {
namespace {

/// Constants are told apart by their bits: -0 is not 0, and NaN is itself.
uint64_t bits(const Number& number) {
  return std::visit([](auto value) { return std::bit_cast<uint64_t>(value); }, number);
}

uint64_t hash_of(const Node& node) {
  uint64_t hash = mix(mix(static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.dtype)),
                      mix(std::hash<Attribute>()(node.attribute), bits(node.constant)));
  for (const Id operand : node.operands) {
    hash = mix(hash, operand);
  }
  for (const auto* sizes : {&node.shape, &node.indices}) {
    for (const Size& size : *sizes) {
      hash = mix(hash, size.hash());
    }
  }
  return hash;
}

bool same(const Node& a, const Node& b) {
  return a.operands == b.operands && differ_only_in_operands(a, b);
}

}  // namespace

bool differ_only_in_operands(const Node& a, const Node& b) {
  return std::tie(a.op, a.dtype, a.attribute, a.shape, a.indices) ==
             std::tie(b.op, b.dtype, b.attribute, b.shape, b.indices) &&
         a.operands.size() == b.operands.size() && bits(a.constant) == bits(b.constant) &&
         (!a.library || *a.library == *b.library);
}

int64_t weight(std::span<const Size> indices) {
  int64_t total = 0;
  for (const Size& index : indices) {
    total += index.weight();
  }
  return total;
}

std::vector<int> reduced_axes(const Graph& graph, const Node& node) {
  std::vector<int> axes = natural_order(node.shape.size());
  std::erase_if(axes, [&](int axis) {
    return node.shape[axis] != 1 || graph[node.operands[0]].shape[axis] == 1;
  });
  return axes;
}

std::vector<int> preferred_order(const Node& node) {
  if (node.library) {
    return node.library->order;
  }
  return node.origin && node.origin->order.size() == node.shape.size()
             ? node.origin->order
             : natural_order(node.shape.size());
}

Id source_of(const Graph& graph, Id id) {
  while (graph[id].op == Op::Reindex) {
    id = graph[id].operands[0];
  }
  return id;
}

Id Graph::add(Node node) {
  verify(*this, node);
  if (const auto simpler = simplify(node)) {
    return *simpler;
  }
  if (node.op != Op::Mark) {
    const uint64_t key = hash_of(node);
    for (auto [at, end] = numbering_.equal_range(key); at != end; ++at) {
      if (same(nodes_[at->second], node)) {
        return at->second;
      }
    }
    numbering_.emplace(key, size());
  }
  if (!node.origin) {
    node.origin = origin_;
  }
  active_.push_back(is_floating(part_type(node.dtype)) &&
                    (node.has(MarkKind::Variable) ||
                     std::ranges::any_of(inputs_of(node), [&](Id id) { return is_active(id); })));
  nodes_.push_back(std::move(node));
  return size() - 1;
}

void Graph::free(Id mark, const std::vector<Id>& variables) {
  Node& node = nodes_[mark];
  node.attribute = MarkKind::Freed;
  node.rule = nullptr;
  node.operands.resize(1);
  node.operands.insert(node.operands.end(), variables.begin(), variables.end());
}

bool Graph::is_like(const Graph& other) const {
  return std::ranges::equal(nodes_, other.nodes_, [](const Node& a, const Node& b) {
    return same(a, b) &&
           (a.origin && b.origin ? a.origin->name == b.origin->name : a.origin == b.origin);
  });
}

uint64_t Graph::hash() const {
  uint64_t hash = 0;
  for (const Node& node : nodes_) {
    hash = mix(hash, hash_of(node));
  }
  return hash;
}

// No rule here is a floating-point identity: each of those fails for NaN, infinity or -0.
std::optional<Id> Graph::simplify(const Node& node) {
  switch (node.op) {
    case Op::Reindex:
      return simplify_reindex(node);
    case Op::Cast:
    case Op::Narrow:
      return simplify_conversion(node);
    case Op::Concat:
      return node.operands.size() == 1 ? std::optional(node.operands[0]) : std::nullopt;
    case Op::Real:
    case Op::Imag:
      if (const Node& whole = nodes_[node.operands[0]]; whole.op == Op::Complex) {
        const Id part = whole.operands[node.op == Op::Real ? 0 : 1];
        return add({.op = Op::Reindex,
                    .dtype = node.dtype,
                    .shape = node.shape,
                    .operands = {part},
                    .indices = axes_of(nodes_[part].shape)});
      }
      return std::nullopt;
    case Op::Argument:
      if (const auto value = node.indices[0].constant()) {
        const Number number =
            is_floating(node.dtype) ? Number(std::bit_cast<double>(*value)) : Number(*value);
        return add({.dtype = node.dtype, .constant = convert(number, node.dtype)});
      }
      return std::nullopt;
    default:
      return std::nullopt;
  }
}

std::optional<Id> Graph::simplify_reindex(const Node& node) {
  const Node& source = nodes_[node.operands[0]];
  if (source.shape == node.shape && node.indices == axes_of(node.shape)) {
    return node.operands[0];
  }
  if (source.op != Op::Reindex && source.op != Op::Load && source.op != Op::Index) {
    return std::nullopt;
  }
  Node composed = source;
  composed.shape = node.shape;
  for (Size& index : composed.indices) {
    index = substitute(index, node.indices);
  }
  if (weight(composed.indices) > kHeaviestIndex) {
    return std::nullopt;
  }
  return add(std::move(composed));
}

std::optional<Id> Graph::simplify_conversion(const Node& node) {
  const Node& source = nodes_[node.operands[0]];
  if (source.dtype == node.dtype) {
    return node.operands[0];
  }
  if (source.op == Op::Widen && nodes_[source.operands[0]].dtype == node.dtype &&
      node.op == Op::Narrow) {
    return source.operands[0];
  }
  if (source.op == Op::Reindex && node.op == Op::Narrow) {
    if (const Node& wide = nodes_[source.operands[0]];
        wide.op == Op::Widen && nodes_[wide.operands[0]].dtype == node.dtype) {
      Node moved = source;
      moved.dtype = node.dtype;
      moved.operands = wide.operands;
      return add(std::move(moved));
    }
  }
  if (source.op == Op::Constant && !is_reduced(node.dtype) && source.dtype != DType::U64 &&
      (is_floating(node.dtype) || !is_floating(source.dtype))) {
    return add({.dtype = node.dtype, .constant = convert(source.constant, node.dtype)});
  }
  return std::nullopt;
}

}  // namespace jitfuse::ir
