#pragma once

#include "autodiff/functions.h"

namespace jitfuse {

/// The nodes that stand for one function in autograd's graph.
///
/// The engine follows every edge of a node that it reaches, and calls the hooks of all its tensors,
/// so results cannot share one. Each has a *receiver*, which takes its gradient and has edges to
/// the *senders* that hand on those of the inputs it depends on. The first sender to run computes
/// for all. The receiver of a sole result is the sender too.
///
///   h = tanh(x);  a = h * 2;  b = h * y   =>   a -> {x};  b -> {x}, {y}
struct Wiring {
  struct Sender {
    std::vector<int> outputs;  ///< all that reach it, in ascending order
    std::vector<int> inputs;
  };

  explicit Wiring(const autodiff::Function& function);

  bool is_one_node() const { return receivers.size() == 1; }

  std::vector<std::vector<int>> receivers;  ///< for each output, the senders that it reaches
  std::vector<Sender> senders;
};

}  // namespace jitfuse
