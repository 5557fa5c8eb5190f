#pragma once

#include "aten/call.h"

namespace jitfuse::aten {

/// As `Call::equals`, for an argument that may be a complex number.
inline bool equals(const Call& call, size_t at, double number) {
  const auto* whole = std::get_if<std::complex<double>>(&call[at]);
  return whole != nullptr ? *whole == number : call.equals(at, number);
}

}  // namespace jitfuse::aten
