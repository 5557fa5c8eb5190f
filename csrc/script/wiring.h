#pragma once

#include "autodiff/functions.h"

namespace jitfuse::script {

/// The nodes that stand for one function in autograd's graph.
///
/// The engine follows every edge of a node that it reaches, so results that depend on different
/// inputs cannot share one. Each *receiver* takes the gradients of some results, and has edges to
/// the *senders* that hand on those of the inputs they depend on. The first sender to run computes
/// for all. If there is one receiver, it is the sender too.
///
///   h = tanh(x);  a = h * 2;  b = h * y   =>   a -> {x};  b -> {x}, {y}
struct Wiring {
  struct Receiver {
    std::vector<int> outputs;
    std::vector<int> senders;
  };
  struct Sender {
    std::vector<int> outputs;  ///< all that reach it, in ascending order
    std::vector<int> inputs;
  };

  /// When its base is written to, autograd requires of each of the `views` among the outputs that
  /// it is its node's first.
  Wiring(const autodiff::Function& function, const BitSet& views);

  bool is_one_node() const { return receivers.size() == 1; }

  std::vector<Receiver> receivers;
  std::vector<Sender> senders;
};

}  // namespace jitfuse::script
