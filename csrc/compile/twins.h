#pragma once

#include "fusion/bundles.h"

namespace jitfuse::compile {

/// Which bundle's kernels serve another, and in which calls beyond their own conditions.
struct Likeness {
  size_t model = 0;
  std::vector<ir::Condition> conditions;
};

/// For each bundle, the first that computes the same on memory that is aligned alike, which may be
/// itself. The steps of an unrolled loop are then scheduled, lowered and printed once.
std::vector<Likeness> find_twins(std::span<const fusion::Bundle* const> bundles,
                                 const Guards& guards);

}  // namespace jitfuse::compile
