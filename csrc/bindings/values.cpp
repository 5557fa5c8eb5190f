#include "bindings/values.h"

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/Layout.h>
#include <torch/csrc/MemoryFormat.h>
#include <torch/csrc/autograd/python_variable.h>

namespace jitfuse::bindings {
namespace {

struct Capsule : torch::CustomClassHolder {
  explicit Capsule(py::handle held) : object(shared(held)) {}
  std::shared_ptr<const py::object> object;
};

}  // namespace

std::shared_ptr<const py::object> shared(py::handle object) {
  return {new py::object(py::reinterpret_borrow<py::object>(object)), [](py::object* held) {
            if (Py_IsInitialized() != 0) {
              const py::gil_scoped_acquire gil;
              delete held;
            }
          }};
}

IValue from_python(py::handle object) {
  PyObject* const raw = object.ptr();
  if (THPVariable_Check(raw)) {
    return THPVariable_Unpack(raw);
  }
  if (PyBool_Check(raw)) {
    return raw == Py_True;
  }
  if (PyLong_CheckExact(raw)) {
    int overflow = 0;
    if (const int64_t number = PyLong_AsLongLongAndOverflow(raw, &overflow); overflow == 0) {
      return number;
    }
  }
  if (PyFloat_CheckExact(raw)) {
    return PyFloat_AS_DOUBLE(raw);
  }
  if (PyComplex_CheckExact(raw)) {
    return c10::complex<double>(PyComplex_RealAsDouble(raw), PyComplex_ImagAsDouble(raw));
  }
  return object.is_none() ? IValue() : IValue::make_capsule(c10::make_intrusive<Capsule>(object));
}

IValue from_python(py::handle object, const c10::Type& type) {
  PyObject* const raw = object.ptr();
  if (THPDtype_Check(raw)) {
    return reinterpret_cast<THPDtype*>(raw)->scalar_type;
  }
  if (THPLayout_Check(raw)) {
    return reinterpret_cast<THPLayout*>(raw)->layout;
  }
  if (THPMemoryFormat_Check(raw)) {
    return reinterpret_cast<THPMemoryFormat*>(raw)->memory_format;
  }
  if (THPDevice_Check(raw)) {
    return reinterpret_cast<THPDevice*>(raw)->device;
  }
  switch (type.kind()) {
    case c10::TypeKind::DeviceObjType:
      return c10::Device(object.cast<std::string>());
    case c10::TypeKind::StringType:
      return object.cast<std::string>();
    case c10::TypeKind::FloatType:
      return object.cast<double>();
    case c10::TypeKind::BoolType:
      return object.cast<bool>();
    case c10::TypeKind::IntType:
      return object.cast<int64_t>();
    case c10::TypeKind::TensorType:
      return object.is_none() ? at::Tensor() : from_python(object);
    default:
      return from_python(object);
  }
}

py::object to_python(const IValue& value) {
  if (value.isTensor()) {
    return py::reinterpret_steal<py::object>(THPVariable_Wrap(value.toTensor()));
  }
  if (value.isCapsule()) {
    return *static_cast<const Capsule&>(*value.toCapsule()).object;
  }
  if (value.isList()) {
    py::list items;
    for (const IValue& item : value.toListRef()) {
      items.append(to_python(item));
    }
    return items;
  }
  if (value.isComplexDouble()) {
    const c10::complex<double> number = value.toComplexDouble();
    return py::reinterpret_steal<py::object>(PyComplex_FromDoubles(number.real(), number.imag()));
  }
  if (value.isBool()) {
    return py::bool_(value.toBool());
  }
  if (value.isDouble()) {
    return py::float_(value.toDouble());
  }
  return value.isNone() ? py::object(py::none()) : py::int_(value.toInt());
}

Operation python_operation(py::handle function, size_t count) {
  return [called = shared(function), count](Stack& stack) {
    const py::gil_scoped_acquire gil;
    const py::tuple arguments(count);
    for (size_t at = 0; const IValue& value : torch::jit::pop(stack, count)) {
      arguments[at++] = to_python(value);
    }
    const py::object results = (*called)(*arguments);
    for (const py::handle result : results) {
      stack.push_back(from_python(result));
    }
  };
}

}  // namespace jitfuse::bindings
