#pragma once

// The kernel IR: one thread's program, with every loop, branch, index and access explicit.

#include <functional>
#include <map>
#include <variant>

#include "ir/primitive.h"
#include "ir/size.h"

namespace jitfuse::kernel {

/// A declaration's number. In an index, it is the id of an `ir::Size` variable.
using Name = int;

struct Declaration {
  enum class Kind : uint8_t {
    Value,    ///< a parameter or a local
    Builtin,  ///< blockIdx.x and the like
    Input,    ///< a pointer to global memory
    Output,
    Array,    ///< in registers
    Divisor,  ///< a parameter that divides by multiplying
  };
  std::string spelling;
  Kind kind = Kind::Value;
  ir::DType dtype = ir::DType::F32;
};

struct Literal {
  ir::Number number;
  ir::DType dtype = ir::DType::F32;
};

using Operand = std::variant<Name, Literal>;

struct Statement;
using Block = std::vector<Statement>;

/// A pointwise primitive. `dtype` differs from the result's only in a cast that rounds to 16 bits.
struct Compute {
  Name result = 0;
  ir::Op op = ir::Op::Cast;
  ir::DType dtype = ir::DType::F32;
  std::vector<Operand> operands;
};

/// Names an index.
struct Define {
  Name result = 0;
  ir::Size index;
};

/// Declares an array, or with a count of 0 a value that branches assign.
struct Allocate {
  Name result = 0;
  int64_t count = 0;
};

struct Assign {
  Name target = 0;
  Operand value;
};

/// One element of global memory or of an array. 16-bit floats are converted on the way.
struct Load {
  Name result = 0;
  Name memory = 0;
  ir::Size index;
};

struct Store {
  Name memory = 0;
  ir::Size index;
  Operand value;
};

/// `count` consecutive elements, in one aligned access, from an Input or to an Output.
struct Transfer {
  Name array = 0;
  ir::Size array_index;
  Name memory = 0;
  ir::Size index;
  int count = 1;
};

/// A loop that is unrolled.
struct For {
  enum class Over : uint8_t { Tiles, Lanes };
  Over over = Over::Lanes;
  Name index = 0;
  int count = 1;
  Block body;

  ir::Size variable() const { return ir::Size::variable(index, count); }
};

/// Tests `left < right`.
struct If {
  ir::Size left;
  ir::Size right;
  Block then;
  Block otherwise;
};

struct Statement : std::variant<Compute, Define, Allocate, Assign, Load, Store, Transfer, For, If> {
  using variant::variant;
  variant& get() { return *this; }
  const variant& get() const { return *this; }
};

/// What the host passes: a buffer of the kernel's program, or else `value`.
struct Parameter {
  Name name = 0;
  int buffer = -1;
  ir::Size value;  ///< for a floating dtype, the bits of a double
};

struct Kernel {
  std::string name;
  std::vector<std::string> comments;
  std::vector<Declaration> declarations;
  std::vector<Parameter> parameters;
  ir::DType index_type = ir::DType::U32;
  ir::Size blocks;
  int threads = 1;
  Block body;

  /// A new name: `stem` and a number, or just `stem` for a builtin.
  Name declare(const std::string& stem, Declaration::Kind kind, ir::DType dtype);
  const Declaration& operator[](Name name) const { return declarations[name]; }
  ir::DType dtype(const Operand& operand) const;

 private:
  std::map<std::string, int> numbers_;
};

/// The indices that a statement itself uses, and the blocks in it.
std::vector<ir::Size*> indices_of(Statement& statement);
std::vector<Block*> blocks_of(Statement& statement);

}  // namespace jitfuse::kernel
