#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "runtime/recording.h"

namespace jitfuse::runtime {

/// Whether plans may replay as graphs. They may unless this has been turned off.
void set_replaying(bool on);

/// Decides which calls of a sequence are replayed as graphs, and keeps a few for each stream.
/// A kind of call is recorded when it comes for the second time.
class Replayer {
 public:
  Replayer(const Sequence& sequence, const Target& target);

  /// False if it has done nothing, and the steps are to be launched one by one.
  bool replay(const Run& run);

 private:
  /// What two calls must have in common to share a recording.
  using Key = std::vector<int64_t>;

  /// The recordings of one stream.
  struct Lane {
    void* stream = nullptr;
    std::mutex busy;
    std::list<std::pair<Key, Recording>> recordings;  ///< the last to be used comes first
    std::vector<uint64_t> seen;                       ///< hashes of the latest keys that have none
    std::vector<void*> addresses;  ///< of the `watched_` buffers, in the previous call
    std::vector<bool> staged;
    Key key;
    int64_t calls = 0;
    int64_t recorded = 0;
    bool refused = false;  ///< the sequence cannot be recorded for this stream
  };

  Lane* lane_for(void* stream);
  /// Stages the buffers that have moved, and says whether a graph is still worth it.
  bool watch(Lane& lane, const Run& run) const;
  void write_key(Lane& lane, const Run& run) const;
  static bool deserves_recording(Lane& lane);
  /// Gives the intermediates that only kernels use their places in one allocation, and then the
  /// kernels' workspace.
  void* place_intermediates(const Run& run) const;

  const Sequence& sequence_;
  const Target& target_;
  /// Intermediates whose lives do not overlap, and which take turns in one place.
  std::vector<std::vector<int>> places_;
  std::vector<int> watched_;  ///< the caller's buffers that library steps touch
  std::vector<Register> library_sizes_;
  AppendList<Lane> lanes_;
  std::mutex adding_;
};

}  // namespace jitfuse::runtime
