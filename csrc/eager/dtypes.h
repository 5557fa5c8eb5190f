#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <array>
#include <optional>

#include "ir/dtype.h"

namespace jitfuse {

/// PyTorch's name for each `DType`, in order.
constexpr std::array kScalarTypes{
    c10::kBool,     c10::kByte,  c10::kChar,   c10::kUInt16,       c10::kShort,
    c10::kUInt32,   c10::kInt,   c10::kUInt64, c10::kLong,         c10::kHalf,
    c10::kBFloat16, c10::kFloat, c10::kDouble, c10::kComplexFloat, c10::kComplexDouble};

inline c10::ScalarType scalar_type_of(DType dtype) {
  return kScalarTypes[static_cast<size_t>(dtype)];
}

inline std::optional<DType> dtype_of(c10::ScalarType type) {
  const auto* const found = std::ranges::find(kScalarTypes, type);
  return found != kScalarTypes.end()
             ? std::optional(static_cast<DType>(found - kScalarTypes.begin()))
             : std::nullopt;
}

}  // namespace jitfuse
