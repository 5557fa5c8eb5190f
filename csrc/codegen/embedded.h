#pragma once

#include <string>
#include <string_view>

namespace jitfuse::codegen {

/// The text of a file that CMake has embedded, by its name without the folder.
std::string embedded_file(std::string_view name);

}  // namespace jitfuse::codegen
