#pragma once

#include <filesystem>

#include "script/bytecode.h"

namespace jitfuse::script {

/// A call of a region, and of its backward.
struct Incident {
  std::shared_ptr<torch::jit::Graph> graph;
  Stack arguments;
  bool grad_mode = false;
  bool writes = false;  ///< the region does, to any tensor
  std::vector<at::Tensor>
      gradients;  ///< for each tensor among the results; undefined if it had none
  int order = 0;  ///< of the derivative that went wrong
};

/// Saves it in a new folder beside a script that makes the same call, and gives that script's path.
std::filesystem::path write_reproducer(const Incident& incident);

}  // namespace jitfuse::script
