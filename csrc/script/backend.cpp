#include "script/backend.h"

#include <c10/util/Exception.h>

#include "aten/table.h"
#include "runtime/disk_cache.h"
#include "runtime/replay.h"
#include "script/executor.h"
#include "script/roles.h"
#include "support/counters.h"
#include "support/debugging.h"
#include "support/device.h"
#include "support/exit_gate.h"
#include "support/settings.h"
#include "support/text.h"
#include "support/warnings.h"

namespace jitfuse::script {
namespace {

std::atomic<State> current_state = State::Off;
std::atomic<bool> saving_as_eager = true;
std::atomic<bool> in_background = false;
std::atomic<void (*)()> checkpoint_stop = nullptr;
std::atomic<std::shared_ptr<void> (*)()> pause_threads = nullptr;

}  // namespace

void set_state(State state) {
  if (state != State::Off) {
    direct_warnings([](const std::string& message) { TORCH_WARN(message); });
    intercept_calls();
  }
  current_state = state;
}

State state() { return current_state.load(std::memory_order_relaxed); }

void set_saves_as_eager(bool on) { saving_as_eager = on; }

bool saves_as_eager() { return saving_as_eager.load(std::memory_order_relaxed); }

void set_checkpoint_stop(void (*raise)()) { checkpoint_stop = raise; }

void raise_checkpoint_stop() {
  if (const auto raise = checkpoint_stop.load()) {
    raise();
  }
}

void set_pause(std::shared_ptr<void> (*pause)()) { pause_threads = pause; }

std::shared_ptr<void> pause_other_threads() {
  const auto pause = pause_threads.load();
  return pause != nullptr ? pause() : nullptr;
}

void read_settings() {
  flag_setting("JITFUSE_STRICT");
  flag_setting("JITFUSE_FORCE_PTX");
  flag_setting("JITFUSE_CAPTURE");
  number_setting("JITFUSE_MAX_KERNELS", 1);
  runtime::DiskCache::from_settings(/*or_default=*/true);
  const std::string compile = text_setting("JITFUSE_COMPILE").value_or("foreground");
  if (lower_case(compile) != "foreground" && lower_case(compile) != "background") {
    throw std::invalid_argument(
        jitfuse::str("JITFUSE_COMPILE is \"", compile, "\", but must be foreground or background"));
  }
  in_background = lower_case(compile) == "background";
  read_debugging();
  report_at_exit(flag_setting("JITFUSE_REPORT"));
  limited_by_settings({});
  check_exclusions();
}

bool compiles_in_background() { return in_background.load(std::memory_order_relaxed); }

void enable(std::optional<bool> emulate) {
  read_settings();  // a bad value is reported now, not in the middle of a call
  if (text_setting("JITFUSE_SAVE_AS_EAGER")) {
    set_saves_as_eager(flag_setting("JITFUSE_SAVE_AS_EAGER"));
  }
  if (flag_setting("JITFUSE_NO_GRAPHS")) {
    runtime::set_replaying(false);
  }
  const bool emulates = emulate ? *emulate : flag_setting("JITFUSE_EMULATE");
  if (flag_setting("JITFUSE_DISABLE")) {
    set_state(State::Off);
    return;
  }
  hold_up_exit();
  set_state(emulates ? State::Emulating : State::On);
}

std::vector<std::string> lowered_operators() {
  std::vector<std::string> names;
  for (const auto& [name, entry] : aten::operators().entries()) {
    names.push_back(name);
  }
  return names;
}

}  // namespace jitfuse::script
