#pragma once

// Functions that several operators are made of, with the gradients that eager gives them.

#include "aten/call.h"
#include "ir/marks.h"

namespace jitfuse::aten {

Value relu(Value x);
Value exact_gelu(Value x);
Value tanh_gelu(Value x, bool is_reduced);
Value sigmoid(Value x);
Value log_sigmoid(Value x);

/// `clamp_min` and `clamp_max`. Unlike with `max` and `min`, a tie gives `x` all the gradient, and
/// from torch 2.16 on none.
Value clamped_below(Value x, ir::Operand low);
Value clamped_above(Value x, ir::Operand high);

/// Argument `at` as a bound of `clamp` or `hardtanh`. An integer that the dtype cannot hold wraps,
/// and from torch 2.16 on saturates.
Value clamping_bound(Call& call, size_t at);

/// `x * log(y)`, or with `adds_one` `x * log1p(y)`, which is 0 wherever `x` is.
Value times_logarithm(Value x, Value y, bool adds_one = false);

/// `sum`, which is `log(base^a + base^b)` to that base, with a gradient that does not overflow.
Value as_sum_of_logarithms(Value sum, Value a, Value b, double log_of_base = 1);

}  // namespace jitfuse::aten
