#include "script/backend.h"

#include <torch/csrc/jit/codegen/fuser/interface.h>
#include <torch/csrc/jit/passes/pass_manager.h>
#include <torch/csrc/jit/passes/tensorexpr_fuser.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "aten/table.h"
#include "script/capture.h"
#include "script/roles.h"
#include "support/debugging.h"
#include "support/device.h"
#include "support/settings.h"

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
std::atomic<bool (*)()> checkpoint_stop = nullptr;
std::atomic<std::shared_ptr<void> (*)()> pause_threads = nullptr;

}  // namespace

void set_state(State state) {
  static std::mutex mutex;
  static ExecutorSettings saved;
  static jit::GraphPassNameType pass = 0;
  const std::lock_guard lock(mutex);
  const State before = current_state.exchange(state);
  if (before == State::Off && state != State::Off) {
    saved = ExecutorSettings::current();
    ExecutorSettings().apply();
    pass = jit::registerPrePass(capture_regions);
  } else if (before != State::Off && state == State::Off) {
    jit::clearPrePass(pass);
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
  read_debugging();
  limited_by_settings({});
  check_exclusions();
}

std::vector<std::string> lowered_operators() {
  std::vector<std::string> names;
  for (const auto& [name, entry] : aten::operators().entries()) {
    names.push_back(name);
  }
  return names;
}

}  // namespace jitfuse::script
