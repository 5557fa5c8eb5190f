#pragma once

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// None of these assumes that what it prints is valid.
std::string to_string(const Kernel& kernel, Name name);
std::string to_string(const Kernel& kernel, const ir::Size& index);
/// The statement's own line, without the blocks in it.
std::string to_string(const Kernel& kernel, const Statement& statement);
std::ostream& operator<<(std::ostream& out, const Kernel& kernel);

}  // namespace jitfuse::kernel
