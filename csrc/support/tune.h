#pragma once
#include <cstdlib>
#include <string>
namespace jitfuse {
inline int tune(const char* name, int usual) {
  const char* e = std::getenv((std::string("X_") + name).c_str());
  return e ? std::atoi(e) : usual;
}
}  // namespace jitfuse
