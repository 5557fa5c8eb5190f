#pragma once

// On its fast path, `nn.TransformerEncoder` takes the padding out of its input and puts it back at
// the end. In between, a trace keeps the padded tensor, and knows which of its rows count.

#include "trace/plan_builder.h"

namespace jitfuse {

/// Whether the operator may be given such a tensor.
bool takes_padded(const Instruction& instruction);

/// Rehearses the two operators at the ends on padded tensors. It is false for any other.
bool rehearse_padded(const Instruction& instruction, Stack& values);

/// Whether `value` or anything in it stands for a nested tensor.
bool holds_nested(const Traced& value);

}  // namespace jitfuse
