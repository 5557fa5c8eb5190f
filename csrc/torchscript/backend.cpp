#include "torchscript/backend.h"

#include "region/region.h"
#include "torchscript/capture.h"

namespace jitfuse::torchscript {
namespace {

std::atomic<State> current_state = State::Off;

}  // namespace

void set_state(State state) {
  if (state != State::Off) {
    prepare_process();
    intercept_calls();
  }
  current_state = state;
}

State state() { return current_state.load(std::memory_order_relaxed); }

void enable(std::optional<bool> emulate) {
  read_environment();
  const Settings& settings = process_settings();
  check_exclusions(settings);
  set_state(settings.disable                     ? State::Off
            : emulate.value_or(settings.emulate) ? State::Emulating
                                                 : State::On);
}

}  // namespace jitfuse::torchscript
