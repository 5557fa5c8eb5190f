#pragma once

#include <ATen/core/Generator.h>

#include "bytecode/bytecode.h"

namespace jitfuse {

/// The device whose default generator a lowered operator may draw from with these arguments, if
/// that is the CPU or a GPU.
std::optional<c10::Device> generator_of(const Instruction& instruction, const Stack& arguments);

/// Runs such an operator, or with `as_twin` its functional twin, and leaves that generator alone,
/// which other threads may be using. The results are laid out as eager's, and have likely values.
void run_privately(const Instruction& instruction, bool as_twin, c10::Device device, Stack& values);

/// Whether an argument is neither None nor false.
inline bool is_set(const IValue& argument) {
  return argument.isBool() ? argument.toBool() : !argument.isNone();
}

}  // namespace jitfuse
