#include "script/witness.h"

#include "support/counters.h"

namespace jitfuse::script {

std::shared_ptr<Witness>& Witness::current() {
  thread_local std::shared_ptr<Witness> witness;
  return witness;
}

void tell_left_out(const std::string& name, const Locator& line, std::string_view reason) {
  if (keeps_reasons()) {
    note_reason(str(name.empty() ? "a fallback" : name, ": ", reason));
  }
  if (const auto& witness = Witness::current()) {
    witness->left_out(name, line, std::string(reason));
  }
}

}  // namespace jitfuse::script
