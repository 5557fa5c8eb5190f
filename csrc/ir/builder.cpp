#include "ir/builder.h"

#include <cmath>
#include <utility>

#include "ir/complex.h"
#include "ir/marks.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace jitfuse::ir {
namespace {

Value add(Graph& graph, Node node) { return {&graph, graph.add(std::move(node))}; }

Value conversion(Op op, Value x, DType dtype) {
  return add(*x.graph, {.op = op, .dtype = dtype, .shape = x.shape(), .operands = {x.id}});
}

Number identity(Op op, DType dtype) {
  if (op != Op::Amax && op != Op::Amin) {
    return int64_t{op == Op::Prod ? 1 : 0};
  }
  if (is_floating(dtype)) {
    return op == Op::Amax ? -HUGE_VAL : HUGE_VAL;
  }
  // `convert` wraps these to the dtype.
  const uint64_t lowest =
      info(dtype).category == Category::Signed ? 1ULL << (8 * bytes(dtype) - 1) : 0;
  return static_cast<int64_t>(op == Op::Amax ? lowest : ~lowest);
}

Op logical(Op op) {
  if (op == Op::Add || op == Op::Max) {
    return Op::Or;
  }
  return op == Op::Mul || op == Op::Min ? Op::And : op;
}

}  // namespace

Value Value::like(Number number) const { return constant(*graph, number, dtype()); }

Value constant(Graph& graph, Number number, DType dtype) {
  const DType computed = part_type(compute_type(dtype));
  return cast(add(graph, {.dtype = computed, .constant = convert(number, computed)}), dtype);
}

Value argument(Graph& graph, const Size& value, DType dtype) {
  return add(graph, {.op = Op::Argument, .dtype = dtype, .indices = {value}});
}

Value index_value(Graph& graph, const Shape& shape, const Size& index) {
  return add(graph, {.op = Op::Index, .dtype = DType::I64, .shape = shape, .indices = {index}});
}

Value load(Graph& graph, int buffer, DType dtype, const Shape& shape, const Size& offset) {
  return add(graph, {.op = Op::Load,
                     .dtype = dtype,
                     .shape = shape,
                     .indices = {offset},
                     .attribute = BufferNumber(buffer)});
}

Value reindex(Value x, const Shape& shape, std::vector<Size> coordinates) {
  return add(*x.graph, {.op = Op::Reindex,
                        .dtype = x.dtype(),
                        .shape = shape,
                        .operands = {x.id},
                        .indices = std::move(coordinates)});
}

Value zeros(Graph& graph, const Shape& shape, DType dtype) {
  return broadcast(constant(graph, int64_t{0}, dtype), shape);
}

Value zeros(Graph& graph, const Shape& shape, DType dtype, Zero kind) {
  return dtype == DType::F32 || dtype == DType::F64
             ? broadcast(add(graph, {.dtype = dtype, .attribute = kind, .constant = 0.0}), shape)
             : zeros(graph, shape, dtype);
}

Value reshaped(Value x, const Shape& shape) {
  if (is_empty(shape)) {
    return zeros(*x.graph, shape, x.dtype());
  }
  const Size flat = dot(axes_of(shape), dense_strides(shape, natural_order(shape.size())));
  return reindex(x, shape, unravel(flat, x.shape(), natural_order(x.shape().size())));
}

Value broadcast(Value x, const Shape& shape) {
  const Shape from = x.shape();
  if (from == shape) {
    return x;
  }
  ensure(from.size() <= shape.size(), "cannot broadcast to fewer axes");
  const std::vector<Size> axes = axes_of(shape);
  std::vector<Size> coordinates(axes.end() - std::ssize(from), axes.end());
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) {
      coordinates[axis] = 0;
    }
  }
  return reindex(x, shape, std::move(coordinates));
}

Value concat(std::span<const Value> pieces, int axis, const std::function<Size(Size)>& extent_of) {
  // Many pieces make a tree, so that fusion can materialise some before the parameters overflow.
  constexpr size_t kMostPieces = 32;
  if (pieces.size() > kMostPieces) {
    std::vector<Value> groups;
    for (size_t first = 0; first < pieces.size(); first += kMostPieces) {
      const size_t count = std::min(kMostPieces, pieces.size() - first);
      groups.push_back(concat(pieces.subspan(first, count), axis, extent_of));
    }
    return concat(groups, axis, extent_of);
  }
  Node node{.op = Op::Concat,
            .dtype = pieces[0].dtype(),
            .shape = pieces[0].shape(),
            .attribute = AxisNumber(axis)};
  Size total;
  for (const Value piece : pieces) {
    node.operands.push_back(piece.id);
    total = total + piece.shape()[axis];
  }
  node.shape[axis] = extent_of(total);
  return add(*pieces[0].graph, std::move(node));
}

Value concat(std::span<const Value> pieces, int axis) {
  return concat(pieces, axis, [](const Size& total) {
    return total.terms().size() > 1 ? Size::opaque(total, 2) : total;
  });
}

Value reduce(Op op, Value x, std::span<const int> axes) {
  if (is_complex(x.dtype()) && op == Op::Sum) {
    return on_parts(x, [&](Value part) { return reduce(op, part, axes); });
  }
  Shape shape = x.shape();
  Size count = 1;
  for (const int axis : axes) {
    count = count * std::exchange(shape[axis], 1);
  }
  if (count == 0) {
    return broadcast(x.like(identity(op, x.dtype())), shape);
  }
  if (count == 1) {
    return op == Op::Deviation ? x - x : x;  // not a plain 0: an infinity gives NaN
  }
  // The gradient of an extreme goes to the elements that equal it.
  x = op == Op::Amax || op == Op::Amin ? exact(x) : x;
  return add(*x.graph, {.op = op, .dtype = x.dtype(), .shape = shape, .operands = {x.id}});
}

Value cumsum(Value x, int axis) {
  if (is_complex(x.dtype())) {
    return on_parts(x, [&](Value part) { return cumsum(part, axis); });
  }
  const Shape shape = x.shape();
  if (shape[axis] == 0 || shape[axis] == 1) {
    return x;
  }
  return add(*x.graph, {.op = Op::CumSum,
                        .dtype = x.dtype(),
                        .shape = shape,
                        .operands = {x.id},
                        .attribute = AxisNumber(axis)});
}

Value bits(Value x) { return conversion(Op::Bits, x, DType::U32); }

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) {
    return x;
  }
  if (is_complex(x.dtype()) && is_complex(dtype)) {
    return on_parts(x, [&](Value part) { return cast(part, part_type(dtype)); });
  }
  if (is_complex(x.dtype())) {
    return dtype == DType::Bool ? ne(x, 0) : cast(real(x), dtype);
  }
  if (is_complex(dtype)) {
    return complex(cast(x, part_type(dtype)), 0);
  }
  // PyTorch takes anything to a 16-bit float through float32, and a float to uint8 through int64.
  if (is_reduced(dtype)) {
    x = conversion(Op::Cast, x, DType::F32);
  } else if (dtype == DType::U8 && is_floating(x.dtype())) {
    x = conversion(Op::Cast, x, DType::I64);
  }
  return conversion(Op::Cast, x, dtype);
}

Value widen(Value x) { return is_reduced(x.dtype()) ? conversion(Op::Widen, x, DType::F32) : x; }

Value narrow(Value x, DType dtype) {
  return is_reduced(dtype) && x.dtype() == DType::F32 ? conversion(Op::Narrow, x, dtype)
                                                      : cast(x, dtype);
}

Value apply(Op op, std::initializer_list<Operand> operands) {
  Value model;
  for (const Operand& operand : operands) {
    model = operand.value.graph != nullptr ? operand.value : model;
  }
  ensure(model.graph != nullptr, op, " needs a value among its operands");
  std::vector<Value> values;
  for (const Operand& operand : operands) {
    values.push_back(operand.value.graph != nullptr ? operand.value : model.like(operand.number));
  }
  if (is_complex(model.dtype()) && op != Op::Where) {
    return expand_complex(op, values);
  }
  const bool test = (info(op).traits & Primitive::Test) != 0;
  Node node{.op = model.dtype() == DType::Bool ? logical(op) : op,
            .dtype = test ? DType::Bool : model.dtype()};
  for (const Value value : values) {
    node.operands.push_back(value.id);
    if (node.shape.empty()) {
      node.shape = value.shape();
    }
  }
  return add(*model.graph, std::move(node));
}

Value multiply_add(Operand a, Value b, Operand c) {
  return is_floating(b.dtype()) || is_complex(b.dtype()) ? apply(Op::Fma, {a, b, c}) : a * b + c;
}

}  // namespace jitfuse::ir
