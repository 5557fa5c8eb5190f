#pragma once

// Builds the math IR in a notation that reads as mathematics:
//
//   Value silu(Value x) { return x / (1 + exp(-x)); }

#include "ir/graph.h"

namespace jitfuse::ir {

/// A node of a graph that is being built.
struct Value {
  Graph* graph = nullptr;
  Id id = 0;

  DType dtype() const { return (*graph)[id].dtype; }
  Shape shape() const { return (*graph)[id].shape; }
  /// A constant of this value's dtype.
  Value like(Number number) const;
};

Value constant(Graph& graph, Number number, DType dtype);
Value argument(Graph& graph, const Size& value, DType dtype);
/// The int64 value of `index`, which is written in terms of `axes_of(shape)`.
Value index_value(Graph& graph, const Shape& shape, const Size& index);
Value load(Graph& graph, int buffer, DType dtype, const Shape& shape, const Size& offset);
Value reindex(Value x, const Shape& shape, std::vector<Size> coordinates);
inline bool is_empty(const Shape& shape) { return product(shape) == 0; }
Value zeros(Graph& graph, const Shape& shape, DType dtype);
/// The same, with their `kind` if they are float32 or float64.
Value zeros(Graph& graph, const Shape& shape, DType dtype, Zero kind);
/// The elements of `x` in order, in another `shape`.
Value reshaped(Value x, const Shape& shape);
/// Repeats `x` along the axes where it has size 1 or, counting from the right, none.
Value broadcast(Value x, const Shape& shape);
/// `extent_of` gives the sum of some pieces' extents in the form that extents have.
Value concat(std::span<const Value> pieces, int axis, const std::function<Size(Size)>& extent_of);
/// The same for a pass, which guards nothing: a sum of unlike extents is opaque.
Value concat(std::span<const Value> pieces, int axis);

/// Sum, Prod, Amax, Amin or Deviation over `axes`, which stay with size 1. Over no elements the
/// result is the identity: 0, 1, or the lowest or highest value.
Value reduce(Op op, Value x, std::span<const int> axes);
Value cumsum(Value x, int axis);
/// The bits of a float32, as a uint32.
Value bits(Value x);

Value cast(Value x, DType dtype);
/// `x` in its compute type.
Value widen(Value x);
/// A computed value as a `dtype`, where eager would round it but the user did not ask to.
Value narrow(Value x, DType dtype);

/// An operand of a pointwise primitive. A number takes the dtype of the values beside it.
struct Operand {
  Operand(Value value) : value(value) {}            // NOLINT(google-explicit-constructor)
  Operand(double number) : number(number) {}        // NOLINT(google-explicit-constructor)
  Operand(int number) : number(int64_t{number}) {}  // NOLINT(google-explicit-constructor)
  Value value;
  Number number;
};

/// On bools, Add and Max mean or, and Mul and Min mean and.
Value apply(Op op, std::initializer_list<Operand> operands);

inline Value operator-(Value x) { return apply(Op::Neg, {x}); }
inline Value operator~(Value x) { return apply(Op::Not, {x}); }
inline Value operator+(Operand a, Operand b) { return apply(Op::Add, {a, b}); }
inline Value operator-(Operand a, Operand b) { return apply(Op::Sub, {a, b}); }
inline Value operator*(Operand a, Operand b) { return apply(Op::Mul, {a, b}); }
inline Value operator/(Operand a, Operand b) { return apply(Op::Div, {a, b}); }
inline Value operator&(Operand a, Operand b) { return apply(Op::And, {a, b}); }
inline Value operator|(Operand a, Operand b) { return apply(Op::Or, {a, b}); }
inline Value operator^(Operand a, Operand b) { return apply(Op::Xor, {a, b}); }
inline Value operator<(Operand a, Operand b) { return apply(Op::Lt, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return apply(Op::Le, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value eq(Operand a, Operand b) { return apply(Op::Eq, {a, b}); }
inline Value ne(Operand a, Operand b) { return apply(Op::Ne, {a, b}); }
inline Value min(Operand a, Operand b) { return apply(Op::Min, {a, b}); }
inline Value max(Operand a, Operand b) { return apply(Op::Max, {a, b}); }
inline Value pow(Operand a, Operand b) { return apply(Op::Pow, {a, b}); }
inline Value fmod(Operand a, Operand b) { return apply(Op::Fmod, {a, b}); }
inline Value copysign(Operand a, Operand b) { return apply(Op::CopySign, {a, b}); }
inline Value where(Value test, Operand a, Operand b) { return apply(Op::Where, {test, a, b}); }
inline Value abs(Value x) { return apply(Op::Abs, {x}); }
inline Value floor(Value x) { return apply(Op::Floor, {x}); }
inline Value trunc(Value x) { return apply(Op::Trunc, {x}); }
inline Value round(Value x) { return apply(Op::Round, {x}); }
inline Value sqrt(Value x) { return apply(Op::Sqrt, {x}); }
inline Value rsqrt(Value x) { return apply(Op::Rsqrt, {x}); }
inline Value exp(Value x) { return apply(Op::Exp, {x}); }
inline Value exp2(Value x) { return apply(Op::Exp2, {x}); }
inline Value expm1(Value x) { return apply(Op::Expm1, {x}); }
inline Value log(Value x) { return apply(Op::Log, {x}); }
inline Value log1p(Value x) { return apply(Op::Log1p, {x}); }
inline Value sin(Value x) { return apply(Op::Sin, {x}); }
inline Value cos(Value x) { return apply(Op::Cos, {x}); }
inline Value tanh(Value x) { return apply(Op::Tanh, {x}); }
inline Value erf(Value x) { return apply(Op::Erf, {x}); }
inline Value is_nan(Value x) { return ne(x, x); }

/// -1, 0 or 1, and 0 for NaN.
inline Value sign(Value x) { return cast(x > 0, x.dtype()) - cast(x < 0, x.dtype()); }

/// `a * b + c`, rounded once if they are floats.
Value multiply_add(Operand a, Value b, Operand c);

}  // namespace jitfuse::ir

namespace jitfuse {
using ir::Value;
}  // namespace jitfuse
