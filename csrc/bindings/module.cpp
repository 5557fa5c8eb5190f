#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "runtime/compiler.h"
#include "runtime/replay.h"
#include "script/backend.h"
#include "support/counters.h"
#include "support/device.h"
#include "support/settings.h"

namespace py = pybind11;

namespace {

/// A thread that Python has never seen may be one that the holder of the GIL is waiting for.
std::shared_ptr<void> hold_gil() {
  return PyGILState_GetThisThreadState() != nullptr ? std::make_shared<py::gil_scoped_acquire>()
                                                    : nullptr;
}

bool take_checkpoint_stop() {
  const py::gil_scoped_acquire gil;
  const auto* raised = reinterpret_cast<const PyTypeObject*>(PyErr_Occurred());
  if (raised == nullptr || std::string_view(raised->tp_name) != "_StopRecomputationError") {
    return false;
  }
  PyErr_Clear();
  return true;
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  jitfuse::script::set_checkpoint_stop(take_checkpoint_stop);
  jitfuse::script::set_pause(hold_gil);
  using jitfuse::script::State;
  py::enum_<State>(module, "State")
      .value("OFF", State::Off)
      .value("ON", State::On)
      .value("EMULATING", State::Emulating);
  module.def("state", jitfuse::script::state);
  module.def("set_state", jitfuse::script::set_state);
  module.def("set_saves_as_eager", jitfuse::script::set_saves_as_eager);
  module.def("set_replaying", jitfuse::runtime::set_replaying);
  module.def("counters", jitfuse::counters);
  module.def("reset_counters", jitfuse::reset_counters);
  module.def("flag_setting", jitfuse::flag_setting);
  module.def("check_settings", [] {
    jitfuse::flag_setting("JITFUSE_STRICT");
    jitfuse::limited_by_settings({});
  });
  module.def("lowered_operators", jitfuse::script::lowered_operators);
  module.def("nvrtc_version", jitfuse::runtime::nvrtc_version);
  module.def("compile_with_nvrtc", [](const std::string& source, int architecture) {
    return py::bytes(jitfuse::runtime::compile_with_nvrtc(source, architecture));
  });
}
