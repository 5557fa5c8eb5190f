// All diagnostic output goes through here.
#pragma once

#include <chrono>
#include <string_view>

#include "support/noncopyable.h"
#include "support/settings.h"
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
void dump(const Settings& settings, Dump stage, std::string_view subject, const Text& text) {
  if (settings.prints(stage)) {
    say(str(name_of(stage), subject.empty() ? "" : " of ", subject), text());
  }
}

struct Stopwatch {
  /// The time since it was made, such as "1.5 ms".
  std::string text() const;

  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

/// Dumps how long it has lived. `what` must outlive it.
class Timer : Noncopyable {
 public:
  Timer(const Settings& settings, std::string_view what) : settings_(settings), what_(what) {}
  ~Timer() {
    dump(settings_, Dump::timing, what_, [&] { return stopwatch_.text(); });
  }

 private:
  const Settings& settings_;
  std::string_view what_;
  Stopwatch stopwatch_;
};

}  // namespace jitfuse
