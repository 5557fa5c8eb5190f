// What a fork and the process's exit wait for.
#pragma once

#include "support/noncopyable.h"

namespace jitfuse {

/// One lock for all the process's small tables. A fork waits for it, so a child finds it free.
/// Whoever holds it must not wait for another thread. It may be nested.
class BriefLock : Noncopyable {
 public:
  BriefLock();
  ~BriefLock();
};

/// While one lives, the process does not get as far as destroying NVRTC or our own tables. Making
/// one fails once it has begun to exit, and wherever `has_lost_locks`.
class Compiling : Noncopyable {
 public:
  Compiling();
  ~Compiling();
};

/// Whether this process was forked while another thread was `Compiling`. Nobody is left to release
/// the locks that it held, NVRTC's among them.
bool has_lost_locks();

/// Arranges that waiting. On the main thread, it comes before every other handler of `exit`.
void hold_up_exit();

/// Waits now. Other threads then stop for good where they would begin or end such work, because
/// Python aborts if a daemon thread comes back to it while it shuts down.
void park_other_threads();

}  // namespace jitfuse
