#pragma once

// Einstein summation. A few terms are written out as pointwise arithmetic, and more are matmuls:
//
//   "ik,k->i" with k = 2   =>   fma(a[i, 1], b[1], a[i, 0] * b[0])

#include "aten/call.h"

namespace jitfuse::aten {

/// A sum of more products than this is not written out.
constexpr int64_t kLongestContraction = 16;

/// A name for each axis of a tensor.
using Labels = std::vector<int>;

/// The size of the axes with each label.
using Extents = std::map<int, Size>;

struct Factor {
  Value value;
  Labels labels;
};

inline bool has(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

Shape shape_of(const Labels& labels, const Extents& extents);

/// Whether `factor` has different elements along the axes with `label`.
bool spans(const Factor& factor, int label);

/// `factor` as a tensor of `shape`, given the coordinate of each label.
Value placed(const Factor& factor, const Shape& shape, const std::map<int, Size>& coordinates);

/// Axes with one label run together, except that those of size 1 are repeated. The labels that
/// `result` lacks are summed over.
struct Equation {
  std::vector<Labels> operands;
  Labels result;
};

/// Reads an equation that `torch.einsum` accepts for `tensors`.
Equation parse_equation(std::string_view text, std::span<const TensorRef> tensors);

/// Guards that the axes with one label are equal.
Extents extents_of(const Equation& equation, std::span<const TensorRef> tensors, Guards& guards);

/// As `contract`, of values that have elements, by multiplying all of them.
Value contract_dense(const Equation& equation, std::span<const Factor> given, Extents extents,
                     Guards& guards, std::optional<Factor> bias = {});

/// The value of `equation` in the compute type of the call's result, plus a vector `bias` of its
/// dtype along the last axis, if there is one. It fixes the sizes of a sum that it writes out.
Value contract(Call& call, const Equation& equation, std::span<const TensorRef> tensors,
               const TensorRef& bias = nullptr);

/// `torch.nn.functional.linear` of values, in the compute type. `x` is rounded to the weight's
/// dtype, `bias` may be `Value()`, and the sizes are guarded to fit.
Value dense_layer(Value x, Value weight, Value bias, Guards& guards);

}  // namespace jitfuse::aten
