// What libjitfuse.so looks up in this library, once it knows that the PyTorch is the right one.

#include "support/counters.h"
#include "support/debug_stream.h"
#include "torchscript/backend.h"

extern "C" {

int jitfuse_core_switch(int on) noexcept {
  using jitfuse::State;
  try {
    if (on == 0) {
      jitfuse::torchscript::set_state(State::Off);
    } else {
      jitfuse::torchscript::enable(std::nullopt);
    }
  } catch (const std::exception& error) {
    jitfuse::say("not enabled", error.what());
  }
  return jitfuse::torchscript::state() != State::Off ? 1 : 0;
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
