// All diagnostic output goes through here.
#pragma once

#include <chrono>
#include <string_view>

#include "support/debugging.h"
#include "support/text.h"

namespace jitfuse {

/// To stderr if `file` is empty, and else to that file with the process id before its extension.
/// Throws std::invalid_argument if it cannot be written.
void direct_debug_stream(const std::filesystem::path& file, bool buffered);

/// One message, which no other thread's interrupts. Unless the stream is buffered, the operating
/// system has all of it when this returns.
void say(std::string_view heading, std::string_view text);

/// Says `text()` if the stage is to be printed, and otherwise does not call it.
template <class Text>
void dump(Dump stage, std::string_view subject, const Text& text) {
  if (debugging().prints(stage)) {
    say(str(name_of(stage), subject.empty() ? "" : " of ", subject), text());
  }
}

/// Dumps how long it has lived. `what` must outlive it.
class Timer {
 public:
  explicit Timer(std::string_view what) : what_(what) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

 private:
  std::string_view what_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace jitfuse
