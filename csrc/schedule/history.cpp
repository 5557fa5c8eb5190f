#include "schedule/history.h"

namespace jitfuse::schedule {

bool History::may_fix(const ir::Size& size) const {
  return size.constant() || (!exhausted && !size.mentions([&](const ir::Atom& atom) {
           return atom->kind == ir::Atom::Kind::Symbol && varied[atom->id];
         }));
}

}  // namespace jitfuse::schedule
