#include "ir/primitive.h"

#include <array>
#include <cctype>
#include <ostream>
#include <vector>

namespace jitfuse::ir {
namespace {

std::string snake_case(std::string_view name) {
  std::string text;
  for (const char letter : name) {
    if (std::isupper(letter) != 0 && !text.empty()) {
      text += '_';
    }
    text += static_cast<char>(std::tolower(letter));
  }
  return text;
}

}  // namespace

const Primitive& info(Op op) {
  using enum Primitive::Traits;
  static const std::vector<Primitive> table = {
#define PRIMITIVE(name, operands, types, ...) \
  {snake_case(#name), operands, Types::types, __VA_ARGS__},
#include "ir/primitives.def"
#undef PRIMITIVE
  };
  return table[static_cast<size_t>(op)];
}

bool contains(Types types, DType dtype) {
  if (is_reduced(dtype)) {
    return types == Types::Any || types == Types::Reduced;
  }
  if (is_complex(dtype)) {
    return types == Types::Any || types == Types::Held || types == Types::Complex;
  }
  switch (types) {
    case Types::Any:
    case Types::Held:
    case Types::Computed:
      return true;
    case Types::Numeric:
      return dtype != DType::Bool;
    case Types::Floating:
      return is_floating(dtype);
    case Types::Integer:
      return is_integer(dtype);
    case Types::Logical:
      return !is_floating(dtype);
    case Types::Atomic:
      return bytes(dtype) >= 4;
    case Types::Complex:
    case Types::Reduced:
      break;
  }
  return false;
}

bool is_valid(Op op) {
  constexpr std::array kAll = {
#define PRIMITIVE(name, ...) Op::name,
#include "ir/primitives.def"
#undef PRIMITIVE
  };
  return static_cast<size_t>(op) < kAll.size();
}

std::ostream& operator<<(std::ostream& out, Op op) {
  return is_valid(op) ? out << info(op).name : out << "<invalid op " << static_cast<int>(op) << '>';
}

}  // namespace jitfuse::ir
