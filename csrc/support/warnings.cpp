#include "support/warnings.h"

#include <atomic>
#include <set>

#include "support/debug_stream.h"
#include "support/fork_and_exit.h"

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
  if (warn == nullptr || process_settings().dump.any() || !process_settings().dump_file.empty()) {
    say("warning", message);
  }
  if (warn != nullptr) {
    warn(message);
  }
}

void report_failure(const Failure& failure, const Settings& settings) {
  if (failure.kind == Failure::Kind::Fault && settings.strict) {
    fail("jitfuse failed, and JITFUSE_STRICT is set: ", failure.what());
  }
  warn_once(str("jitfuse falls back to the interpreter: ", failure.what()));
}

}  // namespace jitfuse
