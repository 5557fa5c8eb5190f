#include "ir/library.h"

#include <utility>

#include "ir/program.h"
#include "support/match.h"

namespace jitfuse::ir {
namespace {

Gradients of_product(const Pullback& p) {
  const Value a = p.inputs[0];
  const Value b = p.inputs[1];
  const Value g = narrow(p.gradient, a.dtype());
  Gradients found{widen(matmul(g, transposed(b))), widen(matmul(transposed(a), g))};
  if (p.inputs.size() > 2) {
    found.push_back(reshaped(reduce(Op::Sum, widen(g), std::array{0}), p.inputs[2].shape()));
  }
  return found;
}

/// The three are the derivatives of one form that is linear in the gradient, input and weight.
Gradients of_convolution(const Node& node, const Pullback& p) {
  Convolution convolution = std::get<Convolution>(node.library->routine.kind);
  convolution.cudnn.reset();
  const auto call = [&](int which, const std::vector<Value>& operands, Value like) {
    return widen(library_result({{convolution, operands.size() == 3}, node.library->order}, which,
                                operands, like.shape(), like.dtype()));
  };
  const Value g = narrow(p.gradient, node.dtype);
  const Value x = p.inputs[p.inputs.size() - 2];
  const Value w = p.inputs.back();
  if (!node.library->routine.backward) {
    return {call(0, {g, x, w}, x), call(1, {g, x, w}, w)};
  }
  const Value first = p.inputs[0];
  return node.result() == 0 ? Gradients{call(0, {g, w}, first), {}, call(1, {first, g, w}, w)}
                            : Gradients{call(0, {x, g}, first), call(0, {first, x, g}, x)};
}

}  // namespace

Value library_result(LibraryResult result, int which, const std::vector<Value>& operands,
                     const Shape& shape, DType dtype) {
  Node node{.op = Op::Library, .dtype = dtype, .shape = shape, .attribute = ResultNumber(which)};
  node.library = std::make_shared<const LibraryResult>(std::move(result));
  for (const Value operand : operands) {
    node.operands.push_back(operand.id);
  }
  return {operands[0].graph, operands[0].graph->add(std::move(node))};
}

bool is_same_call(const Node& a, const Node& b) {
  return a.op == Op::Library && b.op == Op::Library && a.result() != b.result() &&
         a.operands == b.operands && a.library->routine == b.library->routine;
}

Value transposed(Value x) {
  Shape shape = x.shape();
  std::iter_swap(shape.end() - 2, shape.end() - 1);
  std::vector<Size> at = axes_of(shape);
  std::iter_swap(at.end() - 2, at.end() - 1);
  return reindex(x, shape, std::move(at));
}

Value matmul(Value a, Value b, Value bias) {
  Shape shape = a.shape();
  const Size k = std::exchange(shape.back(), b.shape().back());
  if (shape.size() > 3) {
    const Size batch = product(std::span(shape).first(shape.size() - 2));
    return reshaped(matmul(reshaped(a, {batch, shape[shape.size() - 2], k}),
                           reshaped(b, {batch, k, shape.back()})),
                    shape);
  }
  return library_result({{Matmul{}}, natural_order(shape.size())}, 0,
                        bias.graph != nullptr ? std::vector{a, b, bias} : std::vector{a, b}, shape,
                        a.dtype());
}

Gradients pull_back_library(const Node& node, const Pullback& pullback) {
  return is_matmul(node) ? of_product(pullback) : of_convolution(node, pullback);
}

Size multiplications(const Graph& graph) {
  Size total;
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Matmul) {
      total = total + product(graph[id].shape) * part_of_k(graph, graph[id]);
    }
  }
  return total;
}

Size multiplications(const Graph& graph, const Node& node) {
  const Routine& routine = node.library->routine;
  const auto shape = [&](size_t at) -> const Shape& { return graph[node.operands[at]].shape; };
  return match(
      routine.kind, [&](const Matmul& /*plain*/) { return product(node.shape) * shape(0).back(); },
      [&](const Convolution& convolution) {
        const size_t input = routine.backward ? 1 : 0;
        const Shape& weight = shape(input + 1);
        const Shape& small = convolution.transposed ? shape(input)
                             : routine.backward     ? shape(0)
                                                    : node.shape;
        return product(small) * product(std::span(weight).subspan(1));
      },
      [&](const Attention& /*any*/) {
        return 2 * product(shape(0)) * shape(routine.backward ? 4 : 1)[2];
      },
      [](const Recurrence& recurrence) {
        return recurrence.steps * multiplications(recurrence.step->graph);
      },
      [](const Foreign& /*unknown*/) { return Size(0); });
}

}  // namespace jitfuse::ir
