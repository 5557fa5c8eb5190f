#pragma once

#include "trace/tensor_tracer.h"

namespace jitfuse {

/// As `OperatorTracer::trace`, for `requires_grad_` and `torch.autograd.grad`.
std::vector<Traced> trace_gradient(TensorTracer& tensors, Recorder& recorder,
                                   const Instruction& instruction,
                                   const std::vector<Traced>& arguments, Stack& values);

}  // namespace jitfuse
