#pragma once

#include "ir/size.h"

namespace jitfuse::schedule {

/// What earlier calls of the same code have shown.
struct History {
  std::vector<bool> varied;  ///< for each symbol, whether it has had another value
  /// Calls have differed enough to need another kernel before.
  bool unsettled = false;
  /// So many kernels exist already that the next one should serve every call.
  bool exhausted = false;

  /// Whether a kernel may be built for this one value of `size`.
  bool may_fix(const Size& size) const {
    return size.constant() || (!exhausted && !size.mentions([&](const ir::Atom& atom) {
             return atom->kind == ir::Atom::Kind::Symbol && varied[atom->id];
           }));
  }
};

}  // namespace jitfuse::schedule
