#pragma once

#include "trace/tensor_tracer.h"

namespace jitfuse {

/// As `OperatorTracer::trace`, for a pure operator without a lowering. It becomes a library step
/// if its rehearsal neither waits for the device nor draws random numbers, and a cut otherwise.
std::vector<Traced> trace_foreign(TensorTracer& tensors, Recorder& recorder,
                                  const Instruction& instruction,
                                  const std::vector<Traced>& arguments, Stack& values);

}  // namespace jitfuse
