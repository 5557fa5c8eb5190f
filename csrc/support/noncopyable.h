#pragma once

namespace jitfuse {

/// The base of a class whose objects stay where they were made, as a guard's do.
struct Noncopyable {
  Noncopyable() = default;
  Noncopyable(const Noncopyable&) = delete;
  Noncopyable& operator=(const Noncopyable&) = delete;
};

}  // namespace jitfuse
