#pragma once

#include <optional>
#include <string>
#include <vector>

namespace jitfuse::device {

/// A shared library, which stays loaded.
class SharedLibrary {
 public:
  /// The first of `paths` that is loaded already, or else the first that loads. Fails, with the
  /// loader's reasons, if there is none.
  SharedLibrary(std::string what, const std::vector<std::string>& paths);

  template <class Pointer>
  Pointer symbol(const char* name) const {
    return reinterpret_cast<Pointer>(address(name));
  }

  /// The folder of a library that is loaded already.
  static std::optional<std::string> folder_of(const char* name);

 private:
  void* address(const char* name) const;

  std::string what_;
  void* handle_ = nullptr;
};

/// A member that points to the function `name` of `library`. CUDA's headers rename some functions
/// with macros, hence the two steps.
#define JITFUSE_QUOTE(name) #name
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared, not evaluated
#define JITFUSE_IMPORT(name) \
  decltype(&::name) name = library.symbol<decltype(&::name)>(JITFUSE_QUOTE(name))
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace jitfuse::device
