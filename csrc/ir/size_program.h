#pragma once

#include <map>

#include "ir/guards.h"

namespace jitfuse::ir {

/// Host expressions and conditions, flattened so that a call evaluates them in nanoseconds.
/// It works on an array of registers whose first ones hold the symbols.
class SizeProgram {
 public:
  using Register = int32_t;

  explicit SizeProgram(size_t symbols = 0) : registers_(static_cast<Register>(symbols)) {}

  /// Appends what computes `size`, and says where the result will be.
  Register compute(const Size& size);
  std::vector<Register> compute(const std::vector<Size>& sizes);
  void require(const Condition& condition);

  size_t length() const { return instructions_.size(); }
  size_t registers() const { return registers_; }

  /// Runs the instructions from `begin` up to `end`. False at the first condition that fails.
  bool run(int64_t* registers, size_t begin, size_t end) const;

 private:
  enum class Code : uint8_t {
    Equal,  // the relations come first, in Condition's order
    Unequal,
    Less,
    LessEqual,
    Constant,
    Add,
    Multiply,
    Quotient,
    Remainder,
    Mask,
    Minimum,
  };
  struct Instruction {
    Code code;
    Register result;
    Register a;
    Register b;
    int64_t constant;
  };

  Register compute(const Atom& atom);
  Register emit(Code code, Register a, Register b, int64_t constant = 0);

  Register registers_;
  std::vector<Instruction> instructions_;
  std::map<std::tuple<Code, Register, Register, int64_t>, Register> emitted_;
};

}  // namespace jitfuse::ir
