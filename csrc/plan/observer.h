#pragma once

#include <memory>
#include <utility>

#include "runtime/sequence.h"

namespace jitfuse {

class Bytecode;
struct Plan;

/// Is told what jitfuse does for a thread's calls, and for their backward passes on any thread.
class Observer : public runtime::StepObserver {
 public:
  /// `name` is an operator's, or empty if a whole call of a region is interpreted.
  virtual void left_out(const std::string& /*name*/, const Locator& /*line*/,
                        const std::string& /*reason*/) {}
  virtual void enters(const Bytecode& /*region*/) {}
  /// `reason` says why the earlier plans did not serve, and is empty for the first.
  virtual void planned(const Plan& /*plan*/, const std::string& /*reason*/) {}
  virtual void runs(const Plan& /*plan*/) {}

  /// A number for the region that is running, which its backward hands back.
  virtual int place() const { return 0; }
  virtual void returns_to(int /*place*/) {}

  /// This thread's, or null.
  static std::shared_ptr<Observer>& current();
};

/// `Observer::left_out` for a call, which the report at exit counts too.
void tell_left_out(const std::string& name, const Locator& line, std::string_view reason);

/// While one lives, this thread has that observer, or none.
class ObserverGuard : Noncopyable {
 public:
  explicit ObserverGuard(std::shared_ptr<Observer> observer)
      : before_(std::exchange(Observer::current(), std::move(observer))) {}
  ~ObserverGuard() { Observer::current() = std::move(before_); }

 private:
  std::shared_ptr<Observer> before_;
};

}  // namespace jitfuse
