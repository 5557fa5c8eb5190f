#pragma once

#include <iosfwd>
#include <string>
#include <string_view>

#include "ir/dtype.h"

namespace jitfuse::ir {

enum class Op : uint8_t {
#define PRIMITIVE(name, ...) name,
#include "ir/primitives.def"
#undef PRIMITIVE
};

/// Sets of dtypes. Only Any and Reduced hold the 16-bit floats, and only Any, Held and Complex the
/// complex types. Atomic is the numbers of 32 and 64 bits.
enum class Types : uint8_t {
  Any,
  Reduced,
  Held,
  Computed,
  Numeric,
  Floating,
  Integer,
  Logical,
  Complex,
  Atomic
};

/// A row of primitives.def.
struct Primitive {
  enum Traits : uint8_t { Plain = 0, Test = 1, Step = 2, Reduces = 4, Puts = 8 };

  std::string name;
  int operands;
  Types types;
  int traits;
  int cost;
  std::string_view floating;
  std::string_view integer;
};

bool is_valid(Op op);
const Primitive& info(Op op);

inline bool reduces(Op op) { return (info(op).traits & Primitive::Reduces) != 0; }

inline bool puts(Op op) { return (info(op).traits & Primitive::Puts) != 0; }
bool contains(Types types, DType dtype);

std::ostream& operator<<(std::ostream& out, Op op);

}  // namespace jitfuse::ir

namespace jitfuse {
using ir::Op;
}  // namespace jitfuse
