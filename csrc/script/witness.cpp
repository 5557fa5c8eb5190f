#include "script/witness.h"

namespace jitfuse::script {

std::shared_ptr<Witness>& Witness::current() {
  thread_local std::shared_ptr<Witness> witness;
  return witness;
}

}  // namespace jitfuse::script
