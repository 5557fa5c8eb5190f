#pragma once

namespace jitfuse {

/// One lock for all the process's small tables. A fork waits for it, so a child finds it free.
/// Whoever holds it must not wait for another thread. It may be nested.
class BriefLock {
 public:
  BriefLock();
  BriefLock(const BriefLock&) = delete;
  BriefLock& operator=(const BriefLock&) = delete;
  ~BriefLock();
};

}  // namespace jitfuse
