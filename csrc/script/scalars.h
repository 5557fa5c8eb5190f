#pragma once

#include "aten/traced.h"
#include "ir/guards.h"

namespace jitfuse::script {

using ScalarRule = std::function<aten::Traced(const std::vector<aten::Traced>&, ir::Guards&)>;

/// What an operator on ints means for symbolic ones, if that is known. A plan runs every other
/// function of numbers again on each call, and knows nothing of its result.
const ScalarRule* find_scalar_rule(const std::string& name);

}  // namespace jitfuse::script
