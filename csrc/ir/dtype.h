#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <string_view>
#include <variant>

namespace jitfuse::ir {

enum class DType : uint8_t {
  Bool,
  U8,
  I8,
  U16,
  I16,
  U32,
  I32,
  U64,
  I64,
  F16,
  BF16,
  F32,
  F64,
  C64,
  C128
};

enum class Category : uint8_t { Bool, Unsigned, Signed, Floating, Complex };

struct DTypeInfo {
  std::string_view name;
  std::string_view cuda_name;
  Category category;
  int bytes;
  double largest;  ///< the largest finite value
};

const DTypeInfo& info(DType dtype);

inline int bytes(DType dtype) { return info(dtype).bytes; }
inline bool is_floating(DType dtype) { return info(dtype).category == Category::Floating; }
inline bool is_complex(DType dtype) { return info(dtype).category == Category::Complex; }
inline bool is_integer(DType dtype) {
  return info(dtype).category == Category::Unsigned || info(dtype).category == Category::Signed;
}
inline bool is_reduced(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// The type that a kernel holds such values in: 16-bit floats exist only in memory.
inline DType compute_type(DType dtype) { return is_reduced(dtype) ? DType::F32 : dtype; }

/// The type of a complex number's two parts, or else `dtype` itself.
inline DType part_type(DType dtype) {
  return dtype == DType::C64 ? DType::F32 : dtype == DType::C128 ? DType::F64 : dtype;
}

std::ostream& operator<<(std::ostream& out, DType dtype);

/// A constant: a double for the floating types, an integer for the others.
using Number = std::variant<int64_t, double>;

/// What a cast to `dtype`, which is not a 16-bit float, makes of `number`.
Number convert(Number number, DType dtype);

/// The shortest text that reads back as the same value of `dtype`.
std::string to_string(Number number, DType dtype);

}  // namespace jitfuse::ir

namespace jitfuse {
using ir::DType;
}  // namespace jitfuse
