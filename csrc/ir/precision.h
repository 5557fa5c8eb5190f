#pragma once

#include "ir/program.h"

namespace jitfuse::ir {

/// Decides how exactly each 16-bit operator is computed.
///
/// What a comparison, a rounding function or a cast can observe rounds after every operator, as in
/// eager, so that masks and integers come out the same:
///
///   lt(widen(narrow(x * y)), z)   =>   lt(widen(cast(x * y)), z)
///
/// Everything else stays in float32, and may use what is faster and still far more exact than 16
/// bits: hardware approximations, and a multiply-add in place of a product that has no other use.
///
///   narrow(widen(narrow(x * y)) + exp(z))   =>   narrow(fma(x, y, fast_exp(z)))
///
/// float32 and float64 operators are left alone, so that they give eager's bits.
Program settle_precision(const Program& program);

/// For each node, whether it has 16 bits and has to round as in eager.
std::vector<bool> observed_roundings(const Program& program);

}  // namespace jitfuse::ir
