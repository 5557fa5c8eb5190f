#include "ir/size_program.h"

#include <algorithm>
#include <bit>

#include "support/error.h"

namespace jitfuse::ir {

SizeProgram::Register SizeProgram::compute(const Size& size) {
  std::optional<Register> sum;
  for (const Term& term : size.terms()) {
    std::optional<Register> value;
    for (const Atom& factor : term.factors) {
      const Register next = compute(factor);
      value = value ? emit(Code::Multiply, *value, next) : next;
    }
    if (!value || term.coefficient != 1) {
      const Register coefficient = emit(Code::Constant, 0, 0, term.coefficient);
      value = value ? emit(Code::Multiply, *value, coefficient) : coefficient;
    }
    sum = sum ? emit(Code::Add, *sum, *value) : *value;
  }
  return sum ? *sum : emit(Code::Constant, 0, 0, 0);
}

SizeProgram::Register SizeProgram::compute(const Atom& atom) {
  ensure(!atom->on_device, "the host cannot compute the index ", Size(atom));
  if (atom->kind == Atom::Kind::Symbol) {
    return atom->id;
  }
  const Register operand = compute(atom->operand);
  if (atom->kind == Atom::Kind::Opaque) {
    return operand;
  }
  if (atom->kind == Atom::Kind::Minimum) {
    return emit(Code::Minimum, operand, compute(atom->bound));
  }
  const int64_t divisor = atom->bound.constant().value_or(0);
  if (atom->kind == Atom::Kind::Remainder && std::has_single_bit(static_cast<uint64_t>(divisor))) {
    return emit(Code::Mask, operand, 0, divisor - 1);
  }
  return emit(atom->kind == Atom::Kind::Quotient ? Code::Quotient : Code::Remainder, operand,
              compute(atom->bound));
}

std::vector<SizeProgram::Register> SizeProgram::compute(const std::vector<Size>& sizes) {
  std::vector<Register> results;
  results.reserve(sizes.size());
  for (const Size& size : sizes) {
    results.push_back(compute(size));
  }
  return results;
}

void SizeProgram::require(const Condition& condition) {
  if (condition.stake) {
    constexpr int64_t kAboveAnyStake = int64_t{1} << 44;
    // It is 0 where the condition fails. A remainder is the only thing that is Unequal.
    const Size margin = condition.relation == Condition::Relation::Unequal
                            ? condition.left
                            : condition.right - minimum(condition.left, condition.right);
    require(
        {*condition.stake, Condition::Relation::LessEqual, minimum(margin, 1) * kAboveAnyStake});
    return;
  }
  const Register left = compute(condition.left);
  const Register right = compute(condition.right);
  instructions_.push_back({static_cast<Code>(condition.relation), 0, left, right, 0});
}

SizeProgram::Register SizeProgram::emit(Code code, Register a, Register b, int64_t constant) {
  const auto [place, fresh] = emitted_.try_emplace({code, a, b, constant}, registers_);
  if (fresh) {
    instructions_.push_back({code, registers_++, a, b, constant});
  }
  return place->second;
}

bool SizeProgram::run(int64_t* registers, size_t begin, size_t end) const {
  bool holds = true;
  for (size_t at = begin; at < end && holds; ++at) {
    const auto& [code, result, a, b, constant] = instructions_[at];
    switch (code) {
      case Code::Equal:
        holds = registers[a] == registers[b];
        break;
      case Code::Unequal:
        holds = registers[a] != registers[b];
        break;
      case Code::Less:
        holds = registers[a] < registers[b];
        break;
      case Code::LessEqual:
        holds = registers[a] <= registers[b];
        break;
      case Code::Constant:
        registers[result] = constant;
        break;
      case Code::Add:
        registers[result] = wrapping_add(registers[a], registers[b]);
        break;
      case Code::Multiply:
        registers[result] = wrapping_multiply(registers[a], registers[b]);
        break;
      case Code::Quotient:
        registers[result] = floor_quotient(registers[a], registers[b]);
        break;
      case Code::Remainder:
        registers[result] = floor_remainder(registers[a], registers[b]);
        break;
      case Code::Minimum:
        registers[result] = std::min(registers[a], registers[b]);
        break;
      case Code::Mask:
        registers[result] = registers[a] & constant;
        break;
    }
  }
  return holds;
}

}  // namespace jitfuse::ir
