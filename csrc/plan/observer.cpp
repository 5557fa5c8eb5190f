#include "plan/observer.h"

#include "support/counters.h"

namespace jitfuse {

std::shared_ptr<Observer>& Observer::current() {
  thread_local std::shared_ptr<Observer> observer;
  return observer;
}

void tell_left_out(const std::string& name, const Locator& line, std::string_view reason) {
  if (keeps_reasons()) {
    note_reason(str(name.empty() ? "a fallback" : name, ": ", reason));
  }
  if (const auto& observer = Observer::current()) {
    observer->left_out(name, line, std::string(reason));
  }
}

}  // namespace jitfuse
