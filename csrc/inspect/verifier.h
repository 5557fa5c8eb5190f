#pragma once

#include "bytecode/bytecode.h"
#include "support/settings.h"

namespace jitfuse {

/// A call of a region, and of its backward.
struct Incident {
  Stack arguments;
  bool grad_mode = false;
  bool writes = false;  ///< the region does, to any tensor
  Tensors gradients;    ///< for each tensor among the results; undefined if it had none
  int order = 0;        ///< of the derivative that went wrong
};

/// Writes a script that makes the same call, and gives its path.
using Reproducer = std::function<std::filesystem::path(const Incident&, const Settings&)>;

struct Suspect {
  const Bytecode& code;
  const Settings& settings;
  const Reproducer& reproduce;  ///< or empty
  Operation fused;
};

/// Calls a region, and throws Unrecoverable if it is wrong. Otherwise the call is like any other.
///
/// Each kernel, in this call and in its backward passes, is compared with its own math as ATen
/// computes that. Then the results and the written arguments are compared with the interpreter's,
/// and so are the gradients of another call on copies.
void verify(const Suspect& region, Stack& stack);

}  // namespace jitfuse
