#pragma once

#include "script/derivative.h"

namespace jitfuse::script {

/// A plan for the backward of `function`, for calls like this one. The frame holds the outputs'
/// gradients, which may be undefined, and then the saved tensors. The first registers hold the
/// forward call's `symbols`. Each of the plan's `results` is an input's number and a slot.
std::unique_ptr<Plan> plan_backward(const autodiff::Function& function,
                                    const Derivative::Setting& setting, const Frame& frame,
                                    const std::vector<bool>& wanted, bool differentiable,
                                    const Registers& symbols);

}  // namespace jitfuse::script
