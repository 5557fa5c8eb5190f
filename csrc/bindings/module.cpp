#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <ranges>

#include "aten/table.h"
#include "bindings/regions.h"
#include "device/disk_cache.h"
#include "device/nvrtc.h"
#include "eager/internals.h"
#include "inspect/explainer.h"
#include "region/journal.h"
#include "support/counters.h"
#include "support/fork_and_exit.h"
#include "support/settings.h"
#include "torchscript/backend.h"

namespace py = pybind11;
using namespace py::literals;

namespace {

std::vector<int64_t> other_python_threads() {
  std::vector<int64_t> threads;
#if PY_VERSION_HEX >= 0x030B0000
  for (PyThreadState* each = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
       each != nullptr; each = PyThreadState_Next(each)) {
    if (each != PyThreadState_Get()) {
      threads.push_back(static_cast<int64_t>(each->native_thread_id));
    }
  }
#else
  threads = jitfuse::other_threads();  // Python does not say which are its own
#endif
  return threads;
}

std::shared_ptr<void> hold_gil() {
  if (PyGILState_GetThisThreadState() == nullptr) {
    return nullptr;  // the holder of the GIL may be waiting for a thread that Python has never seen
  }
  auto gil = std::make_shared<py::gil_scoped_acquire>();
  // One that has just let go of the GIL may be on its way into the driver.
  jitfuse::wait_until_asleep(other_python_threads());
  return gil;
}

/// Whether this thread may take the GIL, as one that Python has seen may until it shuts down.
bool is_pythons() { return Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr; }

void raise_checkpoint_stop() {
  if (!is_pythons()) {
    return;
  }
  const py::gil_scoped_acquire gil;
  const auto* raised = reinterpret_cast<const PyTypeObject*>(PyErr_Occurred());
  if (raised != nullptr && std::string_view(raised->tp_name) == jitfuse::kCheckpointStop) {
    throw py::error_already_set();
  }
}

using jitfuse::Journal;

PyObject* journal_of = nullptr;  // in _checkpoint.py

std::shared_ptr<Journal> find_journal(void* pack_hook) {
  const py::gil_scoped_acquire gil;
  return py::handle(journal_of)(py::handle(static_cast<PyObject*>(pack_hook)))
      .cast<std::shared_ptr<Journal>>();
}

void bind_journal(py::module_& module) {
  py::class_<Journal, std::shared_ptr<Journal>>(module, "Journal")
      .def(py::init())
      .def("reader", &Journal::reader);
  module.def("find_journals_with", [](py::function find) {
    journal_of = find.release().ptr();
    Journal::set_finder(find_journal);
  });
}

using jitfuse::Facts;

/// A script's file may have any bytes in its name.
py::str text(const std::string& bytes) {
  return py::bytes(bytes).attr("decode")("utf-8", "replace");
}

py::dict to_python(const Facts::Operator& each) {
  const jitfuse::SourceLine& line = each.line;
  return py::dict("name"_a = each.name, "file"_a = text(line.file), "number"_a = line.number,
                  "text"_a = text(line.text), "function"_a = text(line.function),
                  "first"_a = line.first);
}

py::dict to_python(const Facts::Omission& each) {
  return py::dict("operator"_a = to_python(each.what), "reason"_a = text(each.reason));
}

py::dict to_python(const Facts::Compilation& each) {
  return py::dict("region"_a = each.region, "kind"_a = each.kind, "reason"_a = each.reason,
                  "guards"_a = each.guards);
}

py::dict to_python(const Facts::Work& each);

template <class Item>
py::list to_python(const std::vector<Item>& items) {
  py::list all;
  for (const Item& item : items) {
    all.append(to_python(item));
  }
  return all;
}

py::dict to_python(const Facts::Work& each) {
  return py::dict("region"_a = each.region, "backward"_a = each.backward,
                  "library"_a = each.library, "name"_a = each.name, "label"_a = each.label,
                  "operators"_a = to_python(each.operators), "schedule"_a = each.schedule,
                  "bytes"_a = each.bytes, "blocks"_a = each.blocks, "threads"_a = each.threads,
                  "source"_a = text(each.source), "apart"_a = each.apart);
}

void bind_settings(py::module_& module) {
  module.def("configure", [](jitfuse::SettingTexts texts) {
    jitfuse::configure(std::move(texts));
    jitfuse::torchscript::check_exclusions(jitfuse::process_settings());
  });
  module.def("dump_stages", jitfuse::dump_stages);
  module.def("settings", [] {
    py::list all;
    for (const auto& [name, type, scope, description] : jitfuse::setting_table()) {
      all.append(
          py::make_tuple(name, type, scope != jitfuse::SettingInfo::Scope::Enable, description));
    }
    return all;
  });
}

void bind_explainer(py::module_& module) {
  using jitfuse::Explainer;
  py::class_<Explainer, std::shared_ptr<Explainer>>(module, "Explainer")
      .def(py::init())
      .def("watch", [](const std::shared_ptr<Explainer>& self, const py::function& call) {
        const jitfuse::ObserverGuard observed(self);
        call();
        const Facts facts = self->take();
        return py::dict("regions"_a = to_python(facts.regions), "work"_a = to_python(facts.work),
                        "omissions"_a = to_python(facts.omissions),
                        "compilations"_a = to_python(facts.compilations));
      });
}

}  // namespace

PYBIND11_MODULE(_C, module) {
  jitfuse::python_hooks() = {raise_checkpoint_stop, hold_gil};
  py::module_::import("atexit").attr("register")(
      py::cpp_function(jitfuse::park_other_threads, py::call_guard<py::gil_scoped_release>()));
  using jitfuse::State;
  py::enum_<State>(module, "State")
      .value("OFF", State::Off)
      .value("ON", State::On)
      .value("EMULATING", State::Emulating);
  module.def("state", jitfuse::torchscript::state);
  module.def("set_state", jitfuse::torchscript::set_state);
  module.def("enable", jitfuse::torchscript::enable);
  module.def("set_switch", jitfuse::set_switch);
  module.def("counters", jitfuse::counters);
  module.def("reset_counters", jitfuse::reset_counters);
  module.def("trim_cache", [](int64_t most) {
    const auto cache =
        jitfuse::device::DiskCache::of(jitfuse::process_settings(), /*or_default=*/true);
    const auto [kernels, bytes] = cache.trim(most);
    return py::make_tuple(py::bytes(cache.folder.string()), kernels, bytes, cache.most_bytes,
                          cache.refusal());
  });
  module.def("describe_gpu", [](int index) {
    const jitfuse::device::Target& gpu = jitfuse::device::gpu(index);
    return std::pair(gpu.identity(), gpu.properties().architecture);
  });
  module.def("nvrtc_target", [](int architecture) {
    return jitfuse::device::nvrtc_target(architecture, jitfuse::process_settings().force_ptx);
  });
  bind_settings(module);
  bind_explainer(module);
  bind_journal(module);
  jitfuse::bindings::bind_regions(module);
  module.def("lowered_operators", [] {
    const auto names = std::views::keys(jitfuse::aten::operators().entries());
    return std::vector(names.begin(), names.end());
  });
  module.def("nvrtc_version", jitfuse::device::nvrtc_version);
  module.def("compile_with_nvrtc", [](const std::string& source, int architecture) {
    return py::bytes(jitfuse::device::compile_with_nvrtc(source, architecture).image());
  });
}
