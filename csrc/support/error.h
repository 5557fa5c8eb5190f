#pragma once

#include <stdexcept>

#include "support/text.h"

namespace jitfuse {

/// What has kept jitfuse from planning, compiling or launching. It costs one warning and a
/// fallback. The user's own errors are PyTorch's types, never this one.
struct Failure : std::runtime_error {
  enum class Kind : uint8_t {
    Fault,     ///< something has gone wrong, which JITFUSE_STRICT raises
    Limit,     ///< one of those that docs/usage.md states has been reached
    Obstacle,  ///< to this call, but perhaps not to the next, which tries again
  };

  explicit Failure(const std::string& what, Kind kind = Kind::Fault)
      : std::runtime_error(what), kind(kind) {}
  static Failure limit(const std::string& what) { return Failure(what, Kind::Limit); }
  static Failure obstacle(const std::string& what) { return Failure(what, Kind::Obstacle); }

  bool is_permanent() const { return kind != Kind::Obstacle; }

  Kind kind;
};

/// What the caller must see, as falling back would hide it or do harm: a failure after kernels have
/// written to an input or freed one, a fault on the device or in emulation, a failed verification.
struct Unrecoverable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// An operator without a lowering has raised, or has given other sizes than its plan guessed.
/// Nothing has been written by then, and the call is planned again with a cut.
struct WrongGuess : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A model's coefficients are not those that a plan has built in. Nothing has been written by then,
/// and the call is planned again.
struct ChangedCoefficients : std::runtime_error {
  ChangedCoefficients()
      : std::runtime_error("a buffer was written to between a call and its recomputation") {}
};

/// The same for a count that a plan has assumed to be 0.
struct WrongAssumption : std::runtime_error {
  WrongAssumption()
      : std::runtime_error("a mask has changed between a call and its recomputation") {}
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
