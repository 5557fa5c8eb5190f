#include "support/warnings.h"

#include <atomic>
#include <set>

#include "support/brief_lock.h"
#include "support/debug_stream.h"
#include "support/error.h"
#include "support/settings.h"

namespace jitfuse {
namespace {

std::atomic<void (*)(const std::string&)> sink = nullptr;

bool is_new(const std::string& message) {
  static auto& said = *new std::set<std::string>();  // threads may outlive static destructors
  const BriefLock lock;
  return said.insert(message).second;
}

}  // namespace

void direct_warnings(void (*warn)(const std::string&)) { sink = warn; }

void warn_once(const std::string& message) {
  if (!is_new(message)) {
    return;
  }
  const auto warn = sink.load();
  if (warn == nullptr || debugging().printed.any() || !debugging().file.empty()) {
    say("warning", message);
  }
  if (warn != nullptr) {
    warn(message);
  }
}

void report_failure(const std::exception& failure) {
  if (dynamic_cast<const StillCompiling*>(&failure) != nullptr) {
    return;
  }
  if (dynamic_cast<const Limit*>(&failure) == nullptr && flag_setting("JITFUSE_STRICT")) {
    fail("jitfuse failed, and JITFUSE_STRICT is set: ", failure.what());
  }
  warn_once(str("jitfuse falls back to the interpreter: ", failure.what()));
}

}  // namespace jitfuse
