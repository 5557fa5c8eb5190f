#pragma once

#include <array>

namespace jitfuse {

/// Whether the PyTorch that jitfuse is built against is this release or a later one. Only 2.11 and
/// 2.16 are compared with eager, so what differs between those is dated 2.16.
constexpr bool torch_since(int major, int minor) {
  return std::array{JITFUSE_TORCH_RELEASE} >= std::array{major, minor, 0};
}

}  // namespace jitfuse
