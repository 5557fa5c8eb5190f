#pragma once

#include <list>
#include <mutex>

#include "runtime/recording.h"
#include "runtime/stretches.h"

namespace jitfuse::runtime {

/// Decides which calls of a sequence are replayed as graphs, and keeps a few for each stream.
/// A kind of call is recorded when it comes for the second time.
class Replayer {
 public:
  Replayer(const Sequence& sequence, const Target& target);

  /// Whether graphs are allowed in this call, and would make it end sooner.
  bool pays(const Run& run) const;

  /// For such a call. False if it has done nothing, and the steps are to be gone through.
  bool replay(const Run& run);
  /// The same for the `launches` from `step` on, which are all of our own kernels.
  bool replay_stretch(size_t step, const Launches& launches, const Run& run);

 private:
  /// What two calls must have in common to share a recording.
  using Key = std::vector<int64_t>;

  /// The recordings of one stream.
  struct StreamGraphs {
    void* stream = nullptr;
    std::mutex busy;
    std::list<std::pair<Key, Recording>> recordings;  ///< the last to be used comes first
    std::vector<uint64_t> seen;                       ///< hashes of the latest keys that have none
    std::vector<void*> addresses;  ///< of the `tracked_` buffers, in the previous call
    std::vector<bool> staged;
    Stretches stretches;
    Key key;
    int64_t calls = 0;
    int64_t recorded = 0;
    bool refused = false;  ///< the sequence cannot be recorded for this stream
  };

  StreamGraphs* graphs_for(void* stream);
  /// Rather than wait for another thread on the same stream, a call is launched plainly.
  static std::unique_lock<std::mutex> try_lock(StreamGraphs* own);
  /// Stages the buffers that have moved, and says whether a graph is still worth it.
  bool stage_moved(StreamGraphs& own, const Run& run) const;
  void write_key(StreamGraphs& own, const Run& run) const;
  static bool deserves_recording(StreamGraphs& own);
  /// Gives the intermediates that only kernels use their places in one allocation, and then the
  /// kernels' workspace.
  void* place_intermediates(const Run& run) const;

  const Sequence& sequence_;
  const Target& target_;
  /// Intermediates whose lives do not overlap, and which take turns in one place.
  std::vector<std::vector<int>> places_;
  std::vector<int> tracked_;  ///< the caller's buffers that library steps touch
  std::vector<Register> library_sizes_;
  AppendList<StreamGraphs> streams_;
  std::mutex adding_;
};

}  // namespace jitfuse::runtime
