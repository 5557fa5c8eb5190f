#pragma once

#include "script/bytecode.h"

namespace jitfuse::script {

struct Suspect {
  std::shared_ptr<torch::jit::Graph> graph;
  const Bytecode& code;
  int inputs;
  std::function<void(Stack&)> fused;
};

/// Calls a region, and throws Unrecoverable if it is wrong. Nothing else tells the call from
/// another.
///
/// Each kernel, in this call and in its backward passes, is compared with its own math as ATen
/// computes that. Then the results and the written arguments are compared with the interpreter's,
/// and so are the gradients of another call on copies.
void verify(const Suspect& region, Stack& stack);

}  // namespace jitfuse::script
