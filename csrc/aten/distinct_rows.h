// Rows that repeat, as a graph's nodes do along its edges, are worked on once:
//
//   h.expand(n, …).gather(i)   =>   h.gather(i)
//   cat(h[i], h[j], e) @ w   =>   (h @ w0)[i] + (h @ w1)[j] + e @ w2
#pragma once

#include "aten/contraction.h"
#include "ir/indexing.h"

namespace jitfuse::aten {

/// As `ir::gather`, but from what `x` is a broadcast of, so that no gradient has the shape of `x`.
Value gather_distinct(Call& call, Value x, std::vector<ir::Coordinate> coordinates);

/// Nothing unless `equation` takes the last axis of one factor through a matrix, and that gains.
std::optional<Value> contract_distinct_rows(Call& call, const Equation& equation,
                                            std::span<const Factor> factors,
                                            const Extents& extents);

}  // namespace jitfuse::aten
