#pragma once

#include "runtime/launches.h"
#include "runtime/sequence.h"

namespace jitfuse::runtime {

/// A sequence as a graph, for calls with the same variants and the same library steps.
///
/// Our kernels are patched for each call, but a library step cannot be. So the intermediates that
/// one touches lie in reserved memory, and a buffer of the caller's is either at the address that
/// was recorded or *staged*: copied to or from reserved memory.
class Recording {
 public:
  /// `workspace` is the kernels' own. `run.buffers` has all the other addresses.
  Recording(const Sequence& sequence, const Target& target, const std::vector<bool>& staged,
            const Run& run, void* workspace);

  /// Makes the graph do the work of this call.
  void patch(const Run& run, void* workspace);
  void launch(void* stream);

 private:
  class GraphWriter;
  class Patcher;

  /// A copy between a buffer of the caller's and reserved memory.
  struct Transfer {
    int buffer = 0;
    bool inward = false;
    Copy copy;
  };

  const Sequence& sequence_;
  std::shared_ptr<void> memory_;
  std::unique_ptr<CommandGraph> graph_;
  std::vector<std::pair<int, void*>> reserved_;  ///< the buffers that kernels find there
  std::vector<Transfer> transfers_;
  Launches launches_;  ///< as the graph holds them now
  std::vector<void*> buffers_;
};

/// Libraries choose their kernels by alignment up to this, so a staged buffer keeps its own.
/// Another would miss PyTorch's cache of cuDNN's plans, and could start a benchmark in the capture.
constexpr size_t kLibraryAlignment = 32;

}  // namespace jitfuse::runtime
