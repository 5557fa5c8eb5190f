// What libjitfuse.so looks up in this library, once it knows that the PyTorch is the right one.

#include "script/backend.h"
#include "support/counters.h"
#include "support/debug_stream.h"

extern "C" {

int jitfuse_core_switch(int on) noexcept {
  using jitfuse::script::State;
  try {
    if (on == 0) {
      jitfuse::script::set_state(State::Off);
    } else {
      jitfuse::script::enable(std::nullopt);
    }
  } catch (const std::exception& error) {
    jitfuse::say("not enabled", error.what());
  }
  return jitfuse::script::state() != State::Off ? 1 : 0;
}

int64_t jitfuse_core_counter(const char* name) noexcept {
  for (const auto& [known, value] : jitfuse::counters()) {
    if (known == name) {
      return value;
    }
  }
  return -1;
}
}
