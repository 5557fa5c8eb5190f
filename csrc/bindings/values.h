#pragma once

// Python's objects as the values of a frame. All of this needs the GIL, but to let go of them.

#include <pybind11/pybind11.h>

#include "bytecode/operator.h"

namespace jitfuse::bindings {

namespace py = pybind11;

/// It may die in any thread.
std::shared_ptr<const py::object> shared(py::handle object);

/// Tensors, numbers and None are themselves, and any other object passes through unseen.
IValue from_python(py::handle object);
/// As an argument of an operator, which is no list.
IValue from_python(py::handle object, const c10::Type& type);
py::object to_python(const IValue& value);

/// Calls `function` with `count` arguments. It gives a sequence of results.
Operation python_operation(py::handle function, size_t count);

}  // namespace jitfuse::bindings
