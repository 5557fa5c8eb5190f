#include "kernel/vector_split.h"

#include <algorithm>
#include <bit>

#include "ir/simplify.h"

namespace jitfuse::kernel {

using ir::Atom;

namespace {

std::vector<int64_t> offsets_of(const Size& step, const Atom& component) {
  std::vector<int64_t> offsets;
  for (int64_t at = 0; at < *component->bound.constant(); ++at) {
    const auto offset = rewrite(step, [&](const Atom& atom) {
                          return atom == component ? std::optional<Size>(at) : std::nullopt;
                        }).constant();
    if (!offset) {
      return {};
    }
    offsets.push_back(*offset);
  }
  return offsets;
}

}  // namespace

VectorSplit split_vector(const Size& index, const Size& component, Guards& guards) {
  const Atom* variable = component.atom();
  if (variable == nullptr) {
    return {index, 0, {0}};
  }
  const Size linear = rewrite(index, [&](const Atom& atom) -> std::optional<Size> {
    if (atom->kind == Atom::Kind::Variable || !atom->operand.mentions(*variable)) {
      return Size(atom);
    }
    if (atom->kind == Atom::Kind::Minimum) {
      return std::nullopt;
    }
    const bool is_quotient = atom->kind == Atom::Kind::Quotient;
    const VectorSplit inner = split_vector(atom->operand, component, guards);
    if (inner.base != 0 && stays_together(inner, atom->bound, guards)) {
      return is_quotient ? quotient(inner.base, atom->bound)
                         : remainder(inner.base, atom->bound) + inner.step;
    }
    const Size whole = inner.base + inner.step;
    return is_quotient ? quotient(whole, atom->bound) : remainder(whole, atom->bound);
  });
  std::vector<ir::Term> terms = linear.terms();
  std::erase_if(terms, [&](const ir::Term& term) { return !Size({term}).mentions(*variable); });
  const Size step(std::move(terms));
  return {linear - step, step, offsets_of(step, *variable)};
}

Size share_divisions(const Size& index, const Size& component, Guards& guards) {
  const Atom* variable = component.atom();
  if (variable == nullptr) {
    return index;
  }
  return rewrite(index, [&](const Atom& atom) {
    const bool divides = atom->kind == Atom::Kind::Quotient || atom->kind == Atom::Kind::Remainder;
    const auto run = atom->bound.constant();
    if (!divides || !atom->operand.mentions(*variable) || !run ||
        *run > (*variable)->bound.constant()) {
      return Size(atom);
    }
    const VectorSplit split = split_vector(atom->operand, component, guards);
    if (!is_nonnegative(split.step) || !guards.divisible(split.base, *run)) {
      return Size(atom);
    }
    return atom->kind == Atom::Kind::Remainder
               ? remainder(split.step, *run)
               : quotient(split.base, *run) + quotient(split.step, *run);
  });
}

bool stays_together(const VectorSplit& split, const Size& boundary, Guards& guards) {
  if (split.offsets.empty()) {
    return false;
  }
  const auto [least, most] = std::minmax_element(split.offsets.begin(), split.offsets.end());
  if (*least < 0) {
    return false;
  }
  const auto run = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(*most) + 1));
  return guards.divisible(boundary, run) && guards.divisible(split.base, run);
}

}  // namespace jitfuse::kernel
