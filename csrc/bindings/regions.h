#pragma once

#include <pybind11/pybind11.h>

namespace jitfuse::bindings {

/// The bytecode's builder, and the regions that it makes, for the front end in python/jitfuse/_fx.
void bind_regions(pybind11::module_& module);

}  // namespace jitfuse::bindings
