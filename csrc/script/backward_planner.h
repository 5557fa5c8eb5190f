#pragma once

#include "script/derivative.h"

namespace jitfuse::script {

/// A plan for the backward of `function`, for calls like this one. `fetch` puts the saved tensor
/// with a number into the `frame`.
std::unique_ptr<BackwardPlan> plan_backward(const autodiff::Function& function,
                                            const Derivative::Setting& setting,
                                            const Request& request, const Frame& frame,
                                            const Registers& symbols,
                                            const std::function<void(size_t)>& fetch);

}  // namespace jitfuse::script
