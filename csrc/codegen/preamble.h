#pragma once

#include <string>

namespace jitfuse::codegen {

/// The text of a file that CMake has embedded, by its name without the folder.
std::string embedded_file(std::string_view name);

/// The device helpers that `code` mentions, and those that they mention in turn.
///
/// In device/*.cuh, a helper runs from a line `/// name, name: what it is` up to the next such
/// line, and may use only the helpers above it.
std::string preamble_for(const std::string& code);

}  // namespace jitfuse::codegen
