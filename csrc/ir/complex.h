#pragma once

// Complex numbers. Kernels only move them, so the builder expands each computation into real
// arithmetic on the two parts:
//
//   a * b   =>   complex(real(a) * real(b) - imag(a) * imag(b), real(a) * imag(b) + …)

#include "ir/builder.h"

namespace jitfuse::ir {

/// From two float32 or two float64 values.
Value complex(Operand real, Operand imag);
Value real(Value z);
Value imag(Value z);

/// These take real numbers too.
Value conj(Value z);
Value squared_magnitude(Value z);

/// Applies `linear`, a function of real numbers, to each part of `z`.
Value on_parts(Value z, const std::function<Value(Value)>& linear);

/// A pointwise primitive other than Where, of complex operands. Abs gives a real number.
Value expand_complex(Op op, std::span<const Value> operands);

}  // namespace jitfuse::ir
