#include "support/torch_release.h"

#include <array>

namespace jitfuse {

bool torch_since(int major, int minor) {
  return std::array<int, 3>{JITFUSE_TORCH_RELEASE} >= std::array{major, minor, 0};
}

}  // namespace jitfuse
