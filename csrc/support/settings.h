#pragma once

#include <optional>
#include <string>

namespace jitfuse {

/// An environment variable without surrounding spaces, or nothing if it is unset or blank.
std::optional<std::string> text_setting(const char* name);

/// An environment variable as a switch: 1, true, on, yes or their opposites in any letter case.
/// Unset is off. Any other value throws std::invalid_argument, which names it.
bool flag_setting(const char* name);

}  // namespace jitfuse
