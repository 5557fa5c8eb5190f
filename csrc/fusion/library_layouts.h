// Where the operands and results of library steps and matmuls lie in memory.
#pragma once

#include <map>

#include "ir/builder.h"
#include "ir/program.h"

namespace jitfuse::fusion {

/// Stores a library's result itself where a view of it would only be copied as it lies. A matmul
/// can also be computed with its columns outermost.
///
///   b0 = reshape(matmul(a, b))   =>   b0 = matmul(a, b)
ir::Program store_results_directly(ir::Program program);

/// Where wide accesses could not read an operand of a matmul of our own as eager lays it out, has
/// it stored with K innermost. A small image of 7 by 7 thus gets its channels last.
ir::Program lay_out_factors(const ir::Program& program, const Guards& guards);

/// Values that must be dense in a buffer of their own, each with the order of its axes there.
using Pins = std::map<Id, std::vector<int>>;

/// The results of library steps, and what makes each of their operands a strided view of memory.
///
///   matmul(transpose(exp(x)), flip(w))   =>   exp(x), flip(w), and the matmul
Pins pin_library_values(const ir::Program& program);

/// A copy of `x` in memory, which is dense in `order`.
Value stored_in(Value x, std::vector<int> order);

}  // namespace jitfuse::fusion
