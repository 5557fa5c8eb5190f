#include "torchscript/backend.h"

#include <c10/util/Exception.h>

#include "support/fork_and_exit.h"
#include "support/warnings.h"
#include "torchscript/capture.h"

namespace jitfuse::torchscript {
namespace {

std::atomic<State> current_state = State::Off;

}  // namespace

void set_state(State state) {
  if (state != State::Off) {
    hold_up_exit();
    direct_warnings([](const std::string& message) { TORCH_WARN(message); });
    intercept_calls();
  }
  current_state = state;
}

State state() { return current_state.load(std::memory_order_relaxed); }

void enable(std::optional<bool> emulate) {
  read_environment();
  check_exclusions();
  const Settings& settings = process_settings();
  set_state(settings.disable                     ? State::Off
            : emulate.value_or(settings.emulate) ? State::Emulating
                                                 : State::On);
}

}  // namespace jitfuse::torchscript
