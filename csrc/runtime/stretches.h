#pragma once

#include <map>

#include "runtime/launches.h"

namespace jitfuse::runtime {

/// Graphs of the kernels between library steps, for one stream. They serve calls that no recording
/// of the whole sequence does, since every size and address in them can be patched.
class Stretches {
 public:
  /// A graph of fewer launches would save the host less than it costs the device.
  static constexpr size_t kShortest = 3;

  /// Makes the `launches` of the stretch that begins at `step` as one graph, from the second time
  /// that they are of these kernels. False if it has done nothing.
  bool replay(size_t step, const Launches& launches, const Target& target, void* stream,
              const Settings& settings);

 private:
  struct Stretch {
    Launches held;
    std::unique_ptr<CommandGraph> graph;
  };

  std::multimap<size_t, Stretch> known_;
  bool refused_ = false;
};

}  // namespace jitfuse::runtime
