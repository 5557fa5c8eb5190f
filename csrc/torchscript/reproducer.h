#pragma once

#include <torch/csrc/jit/ir/ir.h>

#include "inspect/verifier.h"

namespace jitfuse::torchscript {

/// Saves a call of `graph` in a new folder, and gives the path of a script that makes it again.
std::filesystem::path write_reproducer(const std::shared_ptr<torch::jit::Graph>& graph,
                                       const Incident& incident, const Settings& settings);

}  // namespace jitfuse::torchscript
