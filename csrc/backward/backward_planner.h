#pragma once

#include "backward/derivative.h"

namespace jitfuse {

/// A plan for the backward of `function`, for calls like this one. `fetch` puts the saved tensor
/// with a number into the `frame`.
std::unique_ptr<BackwardPlan> plan_backward(const autodiff::Function& function,
                                            const Derivative::Context& context,
                                            const Request& request, const Frame& frame,
                                            const Registers& symbols,
                                            const std::function<void(size_t)>& fetch);

}  // namespace jitfuse
