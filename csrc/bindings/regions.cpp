#include "bindings/regions.h"

#include <ATen/core/grad_mode.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include "bindings/values.h"
#include "bytecode/builder.h"
#include "eager/routines.h"
#include "inspect/case.h"
#include "region/region.h"
#include "support/counters.h"
#include "support/scratch.h"
#include "support/warnings.h"
#include "torchscript/backend.h"

namespace jitfuse::bindings {
namespace {

using namespace py::literals;

struct Slot {
  int number;
};
using Slots = std::vector<Slot>;

Slots slots_of(const BytecodeBuilder::Values& values) {
  return c10::fmap(values, [](int value) { return Slot{value}; });
}

/// Nothing has to turn these regions on, but they emulate where scripts do.
State state_now() {
  const Settings& settings = process_settings();
  const State scripts = torchscript::state();
  return scripts != State::Off ? scripts
         : settings.disable    ? State::Off
         : settings.emulate    ? State::Emulating
                               : State::On;
}

c10::OperatorHandle handle_of(const std::string& name, const std::string& overload) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
}

/// `save` takes a file's name and all that is to be in it beside the program.
Reproducer reproducer_of(const py::function& save) {
  return [save = shared(save)](const Incident& incident, const Settings& settings) {
    return write_case("case.fx", settings, [&](const std::filesystem::path& file) {
      const py::gil_scoped_acquire gil;
      const py::dict variables;
      for (const auto& entry : variables_of(settings, state_now())) {
        variables[py::str(entry.key())] = py::bytes(entry.value());
      }
      const auto converted = [](const IValue& value) { return to_python(value); };
      (*save)(py::bytes(file.string()), "settings"_a = variables,
              "arguments"_a = c10::fmap(incident.arguments, converted),
              "writes"_a = incident.writes, "grad_mode"_a = incident.grad_mode,
              "gradients"_a = c10::fmap(incident.gradients, converted), "order"_a = incident.order,
              "tf32"_a = LibrarySettings::current(c10::kCPU).allowed.tf32.matmuls);
    });
  };
}

/// A call that raises leaves grad mode as it found it, as Python's `with` blocks would have.
py::tuple call_region(const std::function<void(Stack&, State)>& region, size_t inputs,
                      const py::tuple& arguments) {
  HANDLE_TH_ERRORS
  TORCH_CHECK_TYPE(arguments.size() == inputs, "a compiled graph takes ", inputs,
                   " arguments, and is given ", arguments.size());
  Scratch<IValue> scratch;
  Stack& stack = *scratch;
  for (const py::handle argument : arguments) {
    stack.push_back(from_python(argument));
  }
  const bool tracks = at::GradMode::is_enabled();
  try {
    const py::gil_scoped_release released;
    region(stack, state_now());
  } catch (const std::exception&) {
    at::GradMode::set_enabled(tracks);
    throw;
  }
  py::tuple results(stack.size());
  for (size_t at = 0; at < stack.size(); ++at) {
    results[at] = to_python(stack[at]);
  }
  return results;
  END_HANDLE_TH_ERRORS_PYBIND
}

/// Where it takes an operand, that is a `Slot` or a constant. Each step gives a list of slots.
class Builder {
 public:
  explicit Builder(SettingTexts settings) : settings_(std::move(settings)) {
    torchscript::check_exclusions(settings_.current());
  }

  void report(const std::string& failure) const {
    HANDLE_TH_ERRORS
    prepare_process();
    report_failure(Failure(failure), settings_.current());
    END_HANDLE_TH_ERRORS_PYBIND
  }

  Slot input(std::string name, bool is_state) { return {code_.input(std::move(name), is_state)}; }
  void locate(const SourceLine& line) {
    Locator& known = lines_[{line.file, line.number}];
    if (!known) {
      known = std::make_shared<const std::function<SourceLine()>>([line] { return line; });
    }
    code_.locate({known});
  }

  /// It takes all arguments of its schema, with `...` for a default.
  Slots call(const std::string& name, const std::string& overload, const py::list& arguments) {
    Operator called(handle_of(name, overload));
    called.exclude(settings_.current());
    const c10::FunctionSchema& schema = *called.schema;
    BytecodeBuilder::Values values;
    for (const c10::Argument& each : schema.arguments()) {
      const py::object given = arguments[values.size()];
      values.push_back(given.is(py::ellipsis()) ? code_.constant(each.default_value().value())
                                                : operand(given, each.type(), each.N()));
    }
    return slots_of(
        code_.call(std::move(called), values,
                   c10::fmap(schema.returns(), [](auto& each) { return each.type(); })));
  }

  /// The tracer knows it by its name, or else takes it for a pure function of numbers.
  Slots compute(std::string name, const py::function& function, const py::list& arguments,
                size_t results) {
    Operator called(std::move(name), nullptr, python_operation(function, arguments.size()));
    if (called.role == Role::Opaque) {
      called.role = Role::Scalar;
      called.has_effect = false;
    }
    return slots_of(
        code_.call(std::move(called), operands(arguments), std::vector<c10::TypePtr>(results)));
  }

  /// `function` is `torch.autograd.grad`. It takes three lists, of tensors or Nones, and three
  /// flags.
  Slots differentiate(const py::function& function, const py::list& arguments) {
    const c10::TypePtr list = c10::ListType::ofOptionalTensors();
    const auto listed = [list, run = python_operation(function, arguments.size())](Stack& stack) {
      run(stack);
      stack = {make_container(list, std::move(stack))};
    };
    BytecodeBuilder::Values values;
    for (const py::handle each : arguments) {
      values.push_back(py::isinstance<py::list>(each) ? operand(each, list) : operand(each));
    }
    const int gradients = code_.call({"aten::grad", nullptr, listed}, values, {list})[0];
    return slots_of(code_.unpack(gradients, py::len(arguments[1])));
  }

  /// One that only changes the thread's modes `cuts` nothing, although it ends a plan.
  Slots call_opaque(std::string name, const py::function& function, const py::list& arguments,
                    size_t results, bool cuts) {
    return slots_of(code_.call_opaque(std::move(name), python_operation(function, arguments.size()),
                                      operands(arguments), results,
                                      cuts ? "it runs in Python" : nullptr));
  }

  Slots unpack(Slot sequence, size_t count) {
    return slots_of(code_.unpack(sequence.number, count));
  }

  Slots protect(Slot value, const py::function& clean_up) {
    code_.protect(value.number, python_operation(clean_up, 1));
    return {};
  }

  Slots end_protection() {
    code_.end_protection();
    return {};
  }

  /// A block is a function that takes a list of its inputs, writes it, and gives its results.
  Slots branch(py::handle condition, const py::function& taken, const py::function& otherwise,
               size_t results) {
    return slots_of(code_.branch(operand(condition), results, [&](bool which) {
      return operands((which ? taken : otherwise)(py::list()));
    }));
  }

  Slots loop(const py::list& start, const py::function& body) {
    return slots_of(code_.loop(operands(start), [&](const BytecodeBuilder::Values& given) {
      return operands(body(slots_of(given)));
    }));
  }

  /// A function from a tuple of the inputs to one of the results.
  py::cpp_function finish(const py::list& results, const py::function& save) {
    prepare_process();
    count(Counter::regions);
    Bytecode code = code_.finish(operands(results));
    const size_t inputs = code.inputs();
    return py::cpp_function(
        [inputs, region = make_region(std::move(code), settings_, reproducer_of(save))](
            const py::tuple& arguments) { return call_region(region, inputs, arguments); });
  }

 private:
  int operand(py::handle given) {
    return py::isinstance<Slot>(given) ? given.cast<Slot>().number
                                       : code_.constant(from_python(given));
  }

  BytecodeBuilder::Values operands(const py::list& given) {
    BytecodeBuilder::Values values;
    for (const py::handle each : given) {
      values.push_back(operand(each));
    }
    return values;
  }

  /// One item stands for a list of `length`.
  int operand(py::handle given, const c10::TypePtr& type, std::optional<int> length = {}) {
    if (const auto* optional = type->castRaw<c10::OptionalType>()) {
      return given.is_none() ? code_.constant({})
                             : operand(given, optional->getElementType(), length);
    }
    if (type->kind() != c10::TypeKind::ListType) {
      return py::isinstance<Slot>(given) ? operand(given)
                                         : code_.constant(from_python(given, *type));
    }
    BytecodeBuilder::Values items;
    if (py::isinstance<py::list>(given)) {
      for (const py::handle item : given) {
        items.push_back(operand(item, type->containedType(0)));
      }
    } else {
      items.assign(length.value_or(1), operand(given, type->containedType(0)));
    }
    return code_.pack(type, items);
  }

  RegionSettings settings_;
  BytecodeBuilder code_;
  std::map<std::pair<std::string, int64_t>, Locator> lines_;
};

}  // namespace

void bind_regions(py::module_& module) {
  py::class_<Slot>(module, "Slot");  // NOLINT(bugprone-unused-raii)
  py::class_<Builder>(module, "Builder")
      .def(py::init<SettingTexts>())
      .def("report", &Builder::report)
      .def("input", &Builder::input)
      .def("locate",
           [](Builder& self, std::string file, int64_t number, std::string text,
              std::string function, int64_t first) {
             self.locate({std::move(file), number, std::move(text), std::move(function), first});
           })
      .def("call", &Builder::call)
      .def("compute", &Builder::compute)
      .def("differentiate", &Builder::differentiate)
      .def("call_opaque", &Builder::call_opaque)
      .def("unpack", &Builder::unpack)
      .def("protect", &Builder::protect)
      .def("end_protection", &Builder::end_protection)
      .def("branch", &Builder::branch)
      .def("loop", &Builder::loop)
      .def("finish", &Builder::finish);
  module.def("is_lowered", [](const std::string& name, const std::string& overload) {
    return Operator(handle_of(name, overload)).role == Role::Lowered;
  });
}

}  // namespace jitfuse::bindings
