#pragma once

#include "bytecode/bytecode.h"

namespace jitfuse {

/// How a front end writes a program. Each value is assigned once, and is used only in the block
/// that made it, or inside that.
///
///   const int x = b.input("x");
///   return b.finish(b.call(tanh, {x}));
class BytecodeBuilder {
 public:
  using Values = std::vector<int>;

  /// All inputs come before the first instruction.
  int input(std::string name, bool is_state = false);
  int constant(IValue value);
  /// What guards call it.
  void name(int value, std::string name);
  /// Where the instructions from now on are.
  void locate(Site site) { site_ = std::move(site); }

  /// It takes all arguments of its schema, those with a default too.
  Values call(const c10::OperatorHandle& handle, const Values& arguments);
  Values call(Operator called, const Values& arguments, const std::vector<c10::TypePtr>& results);
  /// It ends a plan. With an `obstacle`, that counts as a cut.
  Values call_opaque(std::string name, Operation operation, const Values& arguments, size_t results,
                     const char* obstacle = "it is an opaque call");

  /// As `make_container`.
  int pack(const c10::TypePtr& type, const Values& items);
  Values unpack(int sequence, size_t count);
  int attribute(int object, size_t slot);
  void set_attribute(int object, size_t slot, int value);

  /// If an instruction raises before the protection ends, `clean_up` is called with `value`.
  /// Protections nest, and each ends in the block in which it has begun.
  void protect(int value, Operation clean_up);
  void end_protection();

  /// `block` is called with true and then with false, and writes that branch.
  Values branch(int condition, size_t results, const std::function<Values(bool)>& block);
  /// `start` has the most iterations, the first condition, and what is carried. `body` takes the
  /// counter and what is carried, and gives the next condition and what is carried on.
  Values loop(const Values& start, const std::function<Values(Values)>& body);

  /// Values whose lives do not overlap get one slot.
  Bytecode finish(const Values& results);

 private:
  struct Life {
    int reserved_from;
    int first;
    int last;
    int reserved_until;
    size_t loops;  ///< how many enclose its definition
    Bytecode::Variable variable;
  };

  int pc() const { return code_.size(); }
  Values define(size_t count, int first);
  Values use(Values values);
  Instruction& add(Operator called, const Values& inputs, Values outputs);
  /// The outputs of a branch or a loop have a slot from its start, and a value from here on.
  Values deliver(Values outputs);

  Bytecode code_;
  Site site_;
  std::vector<Life> lives_;
  std::vector<Bytecode::Protection> protecting_;
  std::vector<Values> loops_;  ///< for each open loop, what it uses from just outside
};

}  // namespace jitfuse
