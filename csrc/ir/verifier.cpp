#include "ir/verifier.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/printer.h"
#include "support/error.h"

namespace jitfuse::ir {
namespace {

/// What is wrong, or null.
using Fault = const char*;

Fault check_indices(const Node& node, size_t count) {
  if (node.indices.size() != count) {
    return "the wrong number of indices";
  }
  const auto foreign = [&](const Atom& atom) {
    return atom->kind == Atom::Kind::Variable && atom->id >= std::ssize(node.shape);
  };
  const bool stray =
      std::ranges::any_of(node.indices, [&](const Size& index) { return index.mentions(foreign); });
  return stray ? "an index over an axis that it does not have" : nullptr;
}

bool has_its_axis(const Node& node) {
  return std::cmp_less(unsigned(node.axis()), node.shape.size());
}

Fault check_concat(const Graph& graph, const Node& node) {
  if (node.operands.empty() || !has_its_axis(node)) {
    return "no pieces, or no such axis";
  }
  for (const Id id : node.operands) {
    Shape shape = graph[id].shape;
    if (graph[id].dtype != node.dtype || shape.size() != node.shape.size()) {
      return "a piece of another dtype or rank";
    }
    shape[node.axis()] = node.shape[node.axis()];
    if (shape != node.shape) {
      return "a piece of another shape";
    }
  }
  return nullptr;
}

Fault check_along_axes(const Graph& graph, const Node& node) {
  const Node& source = graph[node.operands[0]];
  if (source.dtype != node.dtype || !contains(info(node.op).types, node.dtype)) {
    return "an operand of another dtype, or of one that it does not take";
  }
  if (source.shape.size() != node.shape.size() || (node.op == Op::CumSum && !has_its_axis(node))) {
    return "an operand of another rank, or no such axis";
  }
  for (int axis = 0; axis < std::ssize(node.shape); ++axis) {
    const bool free = reduces(node.op) && node.shape[axis] == 1;
    if (!free && node.shape[axis] != source.shape[axis]) {
      return "an operand of another shape";
    }
  }
  return nullptr;
}

/// Of a Gather or a Put.
Fault check_indexed(const Graph& graph, const Node& node) {
  if (std::ssize(node.operands) != 1 + std::popcount(node.indexed_axes()) && !has_order(node)) {
    return "not one index for each indexed axis";
  }
  const Node& source = graph[node.operands[0]];
  if (source.dtype != node.dtype || !contains(info(node.op).types, node.dtype)) {
    return "an operand of another dtype, or of one that it does not take";
  }
  for (const Id index : std::span(node.operands).subspan(1)) {
    if (graph[index].dtype != DType::I64 || graph[index].shape != node.shape) {
      return "an index that is not an i64 of its shape";
    }
  }
  if (node.op == Op::Gather) {
    return check_indices(node, source.shape.size());
  }
  return source.shape == node.shape ? check_indices(node, node.indices.size())
                                    : "an operand of another shape";
}

Fault check_scatter(const Graph& graph, const Node& node) {
  const Node& base = graph[node.operands[0]];
  const Node& put = graph[node.operands[1]];
  if (base.dtype != node.dtype || base.shape != node.shape) {
    return "a base of another dtype or shape";
  }
  return puts(put.op) && put.dtype == node.dtype && put.indices.size() == node.shape.size()
             ? nullptr
             : "an update that is no Put of its dtype and rank";
}

Fault check_matmul(const Graph& graph, const Node& node) {
  const Node& a = graph[node.operands[0]];
  const Node& b = graph[node.operands[1]];
  if (a.dtype != b.dtype || !is_floating(a.dtype) ||
      compute_type(a.dtype) != compute_type(node.dtype)) {
    return "operands of another dtype, or of one that is no float";
  }
  const size_t rank = a.shape.size();
  if (rank < 2 || rank > 3 || b.shape.size() != rank) {
    return "operands that are not matrices, or batches of them";
  }
  Shape right = a.shape;
  Shape result = a.shape;
  right[rank - 2] = a.shape.back();
  right.back() = result.back() = b.shape.back();
  if (!node.indices.empty()) {
    const auto length = static_cast<uint64_t>(node.indices[0].constant().value_or(0));
    if (node.indices.size() != 2 || length < kShortestPartOfK || !std::has_single_bit(length)) {
      return "parts of K whose length no stage divides";
    }
    result = {(rank > 2 ? a.shape[0] : 1) * node.indices[1], a.shape[rank - 2], b.shape.back()};
  }
  return b.shape == right && node.shape == result ? nullptr
                                                  : "operands whose shapes do not give its own";
}

Fault check_library(const Graph& graph, const Node& node) {
  if (!node.library || node.operands.empty() || node.library->order.size() != node.shape.size()) {
    return "no routine, no operand, or an order of other axes";
  }
  return std::holds_alternative<Matmul>(node.library->routine.kind) ? check_matmul(graph, node)
                                                                    : nullptr;
}

Fault check_pointwise(const Graph& graph, const Node& node) {
  const Primitive& primitive = info(node.op);
  const DType dtype = graph[node.operands.back()].dtype;
  bool shaped = node.shape.empty();
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Node& operand = graph[node.operands[i]];
    if (operand.dtype != (node.op == Op::Where && i == 0 ? DType::Bool : dtype)) {
      return "operands of different dtypes";
    }
    if (!operand.shape.empty() && operand.shape != node.shape) {
      return "an operand of another shape";
    }
    shaped = shaped || !operand.shape.empty();
  }
  if (!shaped) {
    return "a shape that no operand has";
  }
  if (!contains(primitive.types, dtype)) {
    return "operands of a dtype that it does not take";
  }
  switch (node.op) {
    case Op::Cast:
      return is_complex(dtype) == is_complex(node.dtype) &&
                     (!is_complex(dtype) || dtype == node.dtype)
                 ? nullptr
                 : "a complex dtype, whose parts are converted one by one";
    case Op::Complex:
      return is_complex(node.dtype) && part_type(node.dtype) == dtype ? nullptr
                                                                      : "parts of another dtype";
    case Op::Real:
    case Op::Imag:
      return part_type(dtype) == node.dtype ? nullptr : "another dtype than its operand's parts";
    case Op::Bits:
      return dtype == DType::F32 && node.dtype == DType::U32 ? nullptr
                                                             : "other dtypes than f32 and u32";
    case Op::Widen:
      return node.dtype == DType::F32 ? nullptr : "a result that is not f32";
    case Op::Narrow:
      return dtype == compute_type(node.dtype) ? nullptr : "a result that is not a 16-bit float";
    default:
      const DType result = (primitive.traits & Primitive::Test) != 0 ? DType::Bool : dtype;
      return node.dtype == result ? nullptr : "the wrong result dtype";
  }
}

Fault check(const Graph& graph, const Node& node) {
  const Primitive& primitive = info(node.op);
  if (primitive.operands >= 0 && primitive.operands != std::ssize(node.operands)) {
    return "the wrong number of operands";
  }
  if (std::ranges::any_of(node.operands, [&](Id id) { return id < 0 || id >= graph.size(); })) {
    return "an operand that does not precede it";
  }
  if (primitive.operands == 0 && !contains(primitive.types, node.dtype)) {
    return "a dtype that it does not take";
  }
  switch (node.op) {
    case Op::Constant:
      return node.shape.empty() &&
                     is_floating(node.dtype) == std::holds_alternative<double>(node.constant)
                 ? nullptr
                 : "a shape, or a number of another kind than its dtype";
    case Op::Argument:
      return node.shape.empty() ? check_indices(node, 1) : "a shape";
    case Op::Index:
    case Op::Load:
      return check_indices(node, 1);
    case Op::Reindex:
      return graph[node.operands[0]].dtype == node.dtype
                 ? check_indices(node, graph[node.operands[0]].shape.size())
                 : "an operand of another dtype";
    case Op::Mark:
      return !node.operands.empty() && graph[node.operands[0]].dtype == node.dtype &&
                     graph[node.operands[0]].shape == node.shape
                 ? nullptr
                 : "no operand of its dtype and shape";
    case Op::Concat:
      return check_concat(graph, node);
    case Op::Assembly:
      return node.indices.size() == node.operands.size() * node.shape.size() &&
                     std::ranges::all_of(node.operands,
                                         [&](Id id) { return graph[id].dtype == node.dtype; })
                 ? nullptr
                 : "a part of another dtype, or without its coordinates";
    case Op::Gather:
      return check_indexed(graph, node);
    case Op::Scatter:
      return check_scatter(graph, node);
    case Op::Library:
      return check_library(graph, node);
    case Op::Matmul:
      return node.operands.size() == 2 || attends(node) || (convolves(node) && node.library)
                 ? check_matmul(graph, node)
                 : "the wrong number of operands";
    case Op::CumSum:
      return check_along_axes(graph, node);
    default:
      if (puts(node.op)) {
        return check_indexed(graph, node);
      }

      return reduces(node.op) ? check_along_axes(graph, node) : check_pointwise(graph, node);
  }
}

}  // namespace

void verify(const Graph& graph, const Node& node) {
  if (const Fault fault = check(graph, node)) {
    fail("invalid math IR: `", node, "` has ", fault);
  }
}

void verify(const Program& program) {
  const Graph& graph = program.graph;
  const auto fits = [&](int buffer, DType dtype) {
    return buffer >= 0 && buffer < std::ssize(program.buffers) &&
           program.buffers[buffer].dtype == dtype;
  };
  for (const Store& store : program.stores) {
    ensure(store.value >= 0 && store.value < graph.size() &&
               fits(store.buffer, graph[store.value].dtype),
           "invalid math IR: `", store, "` has no value, or no buffer of its dtype");
    const std::vector<int> axes = natural_order(graph[store.value].shape.size());
    ensure(std::is_permutation(axes.begin(), axes.end(), store.order.begin(), store.order.end()),
           "invalid math IR: `", store, "` does not name each axis once");
  }
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    verify(graph, node);
    ensure(node.op != Op::Load || fits(node.buffer(), node.dtype), "invalid math IR: `", node,
           "` has no input buffer of its dtype");
  }
}

}  // namespace jitfuse::ir
