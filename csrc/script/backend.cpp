#include "script/backend.h"

#include <torch/csrc/jit/codegen/fuser/interface.h>
#include <torch/csrc/jit/passes/pass_manager.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/symbolic_script.h>

#include "aten/table.h"
#include "runtime/disk_cache.h"
#include "runtime/replay.h"
#include "script/capture.h"
#include "script/roles.h"
#include "support/counters.h"
#include "support/debugging.h"
#include "support/device.h"
#include "support/exit_gate.h"
#include "support/settings.h"
#include "support/text.h"

namespace jitfuse::script {
namespace {

namespace jit = torch::jit;

struct ExecutorSettings {
  size_t profiled_runs = 0;
  bool nnc = false;
  /// With NNC off, the executor hands what is left to its oldest fuser.
  bool legacy_fuser_on_gpu = false;
  bool legacy_fuser_on_cpu = false;

  static ExecutorSettings current() {
    return {jit::getNumProfiledRuns(), jit::tensorExprFuserEnabled(), jit::canFuseOnGPU(),
            jit::canFuseOnCPU()};
  }

  void apply() const {
    jit::getNumProfiledRuns() = profiled_runs;
    jit::setTensorExprFuserEnabled(nnc);
    jit::overrideCanFuseOnGPU(legacy_fuser_on_gpu);
    jit::overrideCanFuseOnCPU(legacy_fuser_on_cpu);
  }
};

std::atomic<State> current_state = State::Off;
std::atomic<bool> saving_as_eager = false;
std::atomic<bool> in_background = false;
std::atomic<bool (*)()> checkpoint_stop = nullptr;
std::atomic<std::shared_ptr<void> (*)()> pause_threads = nullptr;

void capture_if_on(std::shared_ptr<jit::Graph>& graph) {
  if (state() != State::Off) {
    capture_regions(graph);
  }
}

}  // namespace

void set_state(State state) {
  static std::mutex mutex;
  static ExecutorSettings saved;

  const std::lock_guard lock(mutex);
  const State before = current_state.exchange(state);
  if (before == State::Off && state != State::Off) {
    saved = ExecutorSettings::current();
    ExecutorSettings().apply();
    // The list of passes has no lock, so ours stays in it while other threads may be reading it.
    [[maybe_unused]] static const auto pass = jit::registerPrePass(capture_if_on);
  } else if (before != State::Off && state == State::Off) {
    saved.apply();
  }
}

State state() { return current_state.load(std::memory_order_relaxed); }

void set_saves_as_eager(bool on) { saving_as_eager = on; }

bool saves_as_eager() { return saving_as_eager.load(std::memory_order_relaxed); }

void set_checkpoint_stop(bool (*take)()) { checkpoint_stop = take; }

bool take_checkpoint_stop() {
  const auto take = checkpoint_stop.load();
  return take != nullptr && take();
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

std::string enable(std::optional<bool> emulate) {
  read_settings();  // a bad value is reported now, not in the middle of a call
  if (flag_setting("JITFUSE_SAVE_AS_EAGER")) {
    set_saves_as_eager(true);
  }
  if (flag_setting("JITFUSE_NO_GRAPHS")) {
    runtime::set_replaying(false);
  }
  const bool emulates = emulate ? *emulate : flag_setting("JITFUSE_EMULATE");
  if (flag_setting("JITFUSE_DISABLE")) {
    set_state(State::Off);
    return "";
  }
  hold_up_exit();
  set_state(emulates ? State::Emulating : State::On);
  return !jit::getGraphExecutorOptimize()
             ? "graph optimisation is off in this thread, so nothing fuses"
         : !jit::getExecutorMode()
             ? "the legacy executor is on, which under gradients shows jitfuse only fragments"
         : !jit::getProfilingMode() ? "the executor's profiling mode is off, so nothing fuses"
                                    : "";
}

void prepare_torchscript() { jit::hasGradientInfoForSchema(c10::FunctionSchema("", "", {}, {})); }

std::vector<std::string> lowered_operators() {
  std::vector<std::string> names;
  for (const auto& [name, entry] : aten::operators().entries()) {
    names.push_back(name);
  }
  return names;
}

}  // namespace jitfuse::script
