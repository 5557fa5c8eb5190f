#pragma once

#include "kernel/kernel.h"

namespace jitfuse::kernel {

/// None of these assumes that what it prints is valid.
std::string to_string(const Kernel& kernel, Name name);
std::string to_string(const Kernel& kernel, const Size& index);
/// The statement's own line, without the blocks in it.
std::string to_string(const Kernel& kernel, const Statement& statement);
std::ostream& operator<<(std::ostream& out, const Kernel& kernel);

/// A statement with the blocks in it, on lines of their own or else in braces.
struct Listing {
  const Kernel& kernel;
  const Statement& statement;
  std::optional<int> depth;  ///< of its indentation; without one, it is inline
};
std::ostream& operator<<(std::ostream& out, const Listing& listing);

/// Inline, and with numbers for names.
std::ostream& operator<<(std::ostream& out, const Statement& statement);

}  // namespace jitfuse::kernel
