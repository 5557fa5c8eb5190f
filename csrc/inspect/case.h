#pragma once

// What both front ends save of a call in which verification has found a difference.

#include <ATen/core/Dict.h>

#include <functional>

#include "support/settings.h"

namespace jitfuse {

/// The environment's variables that change which kernels run.
c10::Dict<std::string, std::string> variables_of(const Settings& settings, State state);

/// Has `save` write the file `name` in a new folder, and gives the path of a script beside it that
/// makes the call again.
std::filesystem::path write_case(const std::string& name, const Settings& settings,
                                 const std::function<void(const std::filesystem::path&)>& save);

}  // namespace jitfuse
