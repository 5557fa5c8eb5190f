#pragma once

#include "aten/traced.h"
#include "ir/guards.h"

namespace jitfuse {

/// Arithmetic that has grown past this is no size, and is not worth reasoning about.
constexpr int64_t kHeaviestSize = 64;

using ScalarRule = std::function<Traced(const std::vector<Traced>&, Guards&)>;

/// What an operator on ints means for symbolic ones, if that is known. A plan runs every other
/// function of numbers again on each call, and knows nothing of its result.
const ScalarRule* find_scalar_rule(const std::string& name);

/// Guards that the rule's arithmetic on these arguments stays within 64 bits, as the algebra of
/// sizes assumes. It is false if it may not.
bool cannot_wrap(const std::string& name, const std::vector<Traced>& arguments, Guards& guards);

}  // namespace jitfuse
