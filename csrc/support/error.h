#pragma once

#include <stdexcept>

#include "support/text.h"

namespace jitfuse {

/// An error in our planning, compiling or launching. It costs one warning and a fallback, or is
/// raised under JITFUSE_STRICT. The user's own errors are PyTorch's types, never this one.
class Failure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// One of the limits that docs/usage.md states has been reached. It warns once even under
/// JITFUSE_STRICT, since nothing has gone wrong.
class Limit : public Failure {
 public:
  using Failure::Failure;
};

/// What keeps this call from being fused, but perhaps not the next, which tries again.
class Obstacle : public Limit {
 public:
  using Limit::Limit;
};

/// Thrown by a run that does not wait for the compiler, before anything is launched.
struct StillCompiling : Obstacle {
  StillCompiling() : Obstacle("its kernels are being compiled") {}
};

/// What the caller must see, because falling back would hide it or do harm: a failure after kernels
/// have written to an input or freed one, a fault on the device or in its emulation, or a failed
/// verification.
class Unrecoverable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Failure(str(parts...));
}

/// Fails unless an invariant holds. The parts are formatted only then.
template <class... Parts>
void ensure(bool invariant, const Parts&... parts) {
  if (!invariant) {
    fail(parts...);
  }
}

}  // namespace jitfuse
