#include "ir/simplify.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace jitfuse::ir {
namespace {

using Kind = Atom::Kind;

Size of(Term term) {
  return term.factors.empty() ? Size(term.coefficient) : Size(std::vector<Term>{std::move(term)});
}

/// The factors of `a` without those of `b`, if it has them all.
std::optional<std::vector<Atom>> without(const std::vector<Atom>& a, const std::vector<Atom>& b) {
  if (!std::includes(a.begin(), a.end(), b.begin(), b.end())) {
    return std::nullopt;
  }
  std::vector<Atom> rest;
  std::set_difference(a.begin(), a.end(), b.begin(), b.end(), std::back_inserter(rest));
  return rest;
}

/// A single term with a positive coefficient, which is what the rules below can divide by.
const Term* monomial(const Size& size) {
  return size.terms().size() == 1 && size.terms()[0].coefficient > 0 ? size.terms().data()
                                                                     : nullptr;
}

/// `size == multiple * divisor + rest`, term by term.
struct Multiples {
  Size multiple;
  Size rest;
};

Multiples separate(const Size& size, const Term& divisor) {
  std::vector<Term> multiple;
  std::vector<Term> rest;
  for (const Term& term : size.terms()) {
    auto factors = without(term.factors, divisor.factors);
    if (factors && term.coefficient % divisor.coefficient == 0) {
      multiple.push_back({std::move(*factors), term.coefficient / divisor.coefficient});
    } else if (factors && term.factors.empty()) {
      multiple.push_back({{}, floor_quotient(term.coefficient, divisor.coefficient)});
      rest.push_back({{}, floor_remainder(term.coefficient, divisor.coefficient)});
    } else {
      rest.push_back(term);
    }
  }
  return {Size(std::move(multiple)), Size(std::move(rest))};
}

std::optional<Size> exact_quotient(const Size& a, const Size& b) {
  if (const Term* divisor = monomial(b)) {
    if (Multiples parts = separate(a, *divisor); parts.rest == 0) {
      return std::move(parts.multiple);
    }
  }
  return std::nullopt;
}

/// The greatest common divisor of two terms, from the factors that are known to be positive.
Term common_factor(const Term& a, const Term& divisor) {
  Term common{{}, std::gcd(a.coefficient % divisor.coefficient, divisor.coefficient)};
  std::set_intersection(a.factors.begin(), a.factors.end(), divisor.factors.begin(),
                        divisor.factors.end(), std::back_inserter(common.factors));
  std::erase_if(common.factors, [](const Atom& atom) { return atom->minimum.value_or(0) < 1; });
  return common;
}

bool is_below(const Size& a, const Size& b) {
  return is_nonnegative(a) && is_nonnegative(b - 1 - a);
}

struct Division {
  Size quotient;
  Size remainder;
};

Division unsimplified(const Size& a, const Size& b) {
  const bool nonnegative = a.on_device() || is_nonnegative(a);
  const auto least = nonnegative ? std::optional<int64_t>(0) : std::nullopt;
  return {Size(Atom({.kind = Kind::Quotient, .minimum = least, .operand = a, .bound = b})),
          Size(Atom({.kind = Kind::Remainder, .minimum = 0, .operand = a, .bound = b}))};
}

Division divide(const Size& a, const Size& b);

/// `a` is one quotient or remainder.
std::optional<Division> divide_again(const Atom& a, const Size& b) {
  if (a->kind == Kind::Quotient) {  // x / c / b = x / (c * b)
    return Division{divide(a->operand, a->bound * b).quotient, unsimplified(Size(a), b).remainder};
  }
  const auto times = a->kind == Kind::Remainder ? exact_quotient(a->bound, b) : std::nullopt;
  if (!times) {
    return std::nullopt;
  }
  const Division inner = divide(a->operand, b);  // x % (b * c) / b = x / b % c
  return Division{divide(inner.quotient, *times).remainder, inner.remainder};
}

Division divide(const Size& a, const Size& b) {
  ensure(b.constant().value_or(1) > 0, "division of the size ", a, " by ", b);
  if (a == b) {
    return {1, 0};
  }
  if (a == 0 || (!a.constant() && is_below(a, b))) {
    return {0, a};
  }
  const Term* divisor = monomial(b);
  if (divisor == nullptr) {
    return unsimplified(a, b);
  }
  // (q * b + r) / b = q + r / b. A kernel divides without a sign, so there r must have none.
  if (const auto [multiple, rest] = separate(a, *divisor); rest.constant() && b.constant()) {
    return {multiple, rest};
  } else if (multiple != 0 && (!a.on_device() || is_nonnegative(rest))) {
    const Division inner = divide(rest, b);
    return {multiple + inner.quotient, inner.remainder};
  }
  // (g * x + small) / (g * y) = x / y, if small < g.
  for (const Term& term : a.terms()) {
    const Term common = common_factor(term, *divisor);
    const Size g = of(common);
    if (g == 1 || g == b) {
      continue;
    }
    if (const auto [x, small] = separate(a, common); is_below(small, g)) {
      const Division inner = divide(x, separate(b, common).multiple);
      return {inner.quotient, inner.remainder * g + small};
    }
  }
  if (const Atom* atom = a.atom()) {
    if (auto nested = divide_again(*atom, b)) {
      return std::move(*nested);
    }
  }
  return unsimplified(a, b);
}

bool has_term(const Size& size, const Size& wanted) {
  return wanted.terms().size() == 1 &&
         std::binary_search(size.terms().begin(), size.terms().end(), wanted.terms()[0]);
}

/// `size` with `scale * low`, a remainder, joined to the next piece of the same index.
std::optional<Size> join_remainder(const Size& size, const Size& scale, const Atom& low) {
  const Size step = scale * low->bound;
  const Size high = quotient(low->operand, low->bound);
  const Size others = size - scale * Size(low);
  if (has_term(size, step * high)) {
    return others - step * high + scale * low->operand;
  }
  for (const Term& term : size.terms()) {
    for (const Atom& middle : term.factors) {
      if (middle->kind == Kind::Remainder && middle->operand == high &&
          of(term) == step * Size(middle)) {
        return others - of(term) + scale * remainder(low->operand, low->bound * middle->bound);
      }
    }
  }
  return std::nullopt;
}

std::optional<Size> recombine_once(const Size& size) {
  for (const Term& term : size.terms()) {
    for (const Atom& factor : term.factors) {
      if (factor->kind != Kind::Remainder) {
        continue;
      }
      const Size scale = of({*without(term.factors, {factor}), term.coefficient});
      if (auto joined = join_remainder(size, scale, factor)) {
        return joined;
      }
    }
  }
  return std::nullopt;
}

using Replacement = std::function<std::optional<Size>(const Atom&)>;

/// What `atom` becomes, or nothing if it stays.
std::optional<Size> rewrite(const Atom& atom, const Replacement& replacement) {
  if (auto replaced = replacement(atom)) {
    return replaced;
  }
  const Size operand = rewrite(atom->operand, replacement);
  const Size bound = rewrite(atom->bound, replacement);
  if (operand == atom->operand && bound == atom->bound) {
    return std::nullopt;
  }
  switch (atom->kind) {
    case Kind::Variable:
      return Size::variable(atom->id, bound);
    case Kind::Quotient:
      return quotient(recombine(operand), bound);
    case Kind::Remainder:
      return remainder(recombine(operand), bound);
    case Kind::Minimum:
      return minimum(operand, bound);
    default:
      const bool plain =
          monomial(operand) != nullptr && atom->minimum && is_nonnegative(operand - *atom->minimum);
      return plain || operand.constant() ? operand : Size::opaque(operand, atom->minimum, atom->id);
  }
}

std::optional<Size> upper_bound(const Atom& atom) {
  if (!atom->on_device) {
    return Size(atom);
  }
  if (atom->kind == Kind::Minimum) {
    const auto limit = upper_bound(atom->bound);
    return limit ? limit : upper_bound(atom->operand);
  }
  if (atom->kind == Kind::Variable && atom->bound == 0) {
    return std::nullopt;  // its extent is not known
  }
  if (atom->kind != Kind::Quotient) {
    return atom->bound - 1;
  }
  const auto top = upper_bound(atom->operand);
  if (!top) {
    return std::nullopt;
  }
  const auto count = exact_quotient(*top + 1, atom->bound);
  return count ? *count - 1 : quotient(*top, atom->bound);
}

bool has_sign(const Term& term) {
  return std::ranges::any_of(term.factors,
                             [](const Atom& atom) { return atom->minimum.value_or(-1) < 0; });
}

}  // namespace

Size quotient(const Size& a, const Size& b) { return divide(a, b).quotient; }

Size remainder(const Size& a, const Size& b) { return divide(a, b).remainder; }

Size minimum(const Size& a, const Size& b) {
  if (is_nonnegative(b - a)) {
    return a;
  }
  return is_nonnegative(a - b)
             ? b
             : Size(Atom({.kind = Kind::Minimum, .minimum = 0, .operand = a, .bound = b}));
}

Size recombine(Size size) {
  while (auto joined = recombine_once(size)) {
    size = std::move(*joined);
  }
  return size;
}

Size rewrite(const Size& size, const Replacement& replacement) {
  if (size.constant()) {
    return size;
  }
  // Nothing is built until the first factor changes, since most sizes stay as they are.
  std::optional<std::vector<Term>> terms;
  for (auto term = size.terms().begin(); term != size.terms().end(); ++term) {
    std::optional<Size> changed;
    Term kept{{}, term->coefficient};
    for (auto factor = term->factors.begin(); factor != term->factors.end(); ++factor) {
      if (const auto value = rewrite(*factor, replacement); value && changed) {
        changed = *changed * *value;
      } else if (value) {
        changed = value;
        kept.factors.assign(term->factors.begin(), factor);
      } else if (changed) {
        kept.factors.push_back(*factor);
      }
    }
    if (changed) {
      const Size whole = *changed * of(std::move(kept));
      if (size.terms().size() == 1) {
        return whole;
      }
      if (!terms) {
        terms.emplace(size.terms().begin(), term);
      }
      terms->insert(terms->end(), whole.terms().begin(), whole.terms().end());
    } else if (terms) {
      terms->push_back(*term);
    }
  }
  return terms ? Size(std::move(*terms)) : size;
}

Size substitute(const Size& size, std::span<const Size> values) {
  return recombine(rewrite(size, [&](const Atom& atom) -> std::optional<Size> {
    if (!atom->on_device) {
      return Size(atom);
    }
    if (atom->kind != Kind::Variable) {
      return std::nullopt;
    }
    return atom->id < std::ssize(values) ? values[atom->id] : Size(atom);
  }));
}

Size substitute(const Size& size, const std::map<int, Size>& values) {
  return recombine(rewrite(size, [&](const Atom& atom) -> std::optional<Size> {
    if (atom->on_device && atom->kind != Kind::Variable) {
      return std::nullopt;
    }
    const auto found = atom->on_device ? values.find(atom->id) : values.end();
    return found != values.end() ? found->second : Size(atom);
  }));
}

Size expand(const Size& size) {
  return rewrite(size, [](const Atom& atom) {
    return atom->kind == Kind::Opaque ? std::optional(expand(atom->operand)) : std::nullopt;
  });
}

std::optional<Size> upper_bound(const Size& size) {
  if (!size.on_device()) {
    return size;
  }
  std::vector<Term> sum;
  for (const Term& term : size.terms()) {
    if (!term.on_device()) {
      sum.push_back(term);
    } else if (has_sign(term)) {
      return std::nullopt;
    } else if (term.coefficient > 0) {
      Size top = term.coefficient;
      for (const Atom& factor : term.factors) {
        const auto bound = upper_bound(factor);
        if (!bound) {
          return std::nullopt;
        }
        top = top * *bound;
      }
      sum.insert(sum.end(), top.terms().begin(), top.terms().end());
    }
  }
  return Size(std::move(sum));
}

bool is_nonnegative(const Size& size) {
  if (const auto constant = size.constant()) {
    return *constant >= 0;
  }
  if (std::ranges::all_of(size.terms(), [](const Term& term) { return term.coefficient > 0; })) {
    return std::ranges::none_of(size.terms(), has_sign);
  }
  const auto deficit = upper_bound(size * -1);
  if (!deficit || std::any_of(deficit->terms().begin(), deficit->terms().end(), has_sign)) {
    return false;
  }
  // Each term that counts against us must be outweighed by multiples of it: with s >= 2, half of
  // s * t pays for t.
  std::vector<Term> debts;
  std::vector<std::pair<const Term*, long double>> assets;
  for (const Term& term : deficit->terms()) {
    if (term.coefficient > 0) {
      debts.push_back(term);
    } else if (term.coefficient == INT64_MIN) {
      return false;  // its negation has wrapped
    } else {
      assets.emplace_back(&term, -static_cast<long double>(term.coefficient));
    }
  }
  std::ranges::stable_sort(
      debts, [](const Term& a, const Term& b) { return a.factors.size() > b.factors.size(); });
  for (const Term& debt : debts) {
    auto owed = static_cast<long double>(debt.coefficient);
    for (auto& [asset, left] : assets) {
      const auto extra = without(asset->factors, debt.factors);
      long double rate = extra ? 1 : 0;
      for (const Atom& factor : extra.value_or(std::vector<Atom>{})) {
        rate *= static_cast<long double>(*factor->minimum);
      }
      if (rate > 0) {
        const long double paid = std::min(owed, left * rate);
        owed -= paid;
        left -= paid / rate;
      }
    }
    if (owed > 0) {
      return false;
    }
  }
  return true;
}

std::vector<Size> unravel(const Size& flat, const Shape& shape, std::span<const int> order) {
  std::vector<Size> coordinates(shape.size());
  const auto outermost = std::ranges::find_if(order, [&](int axis) { return shape[axis] != 1; });
  Size rest = flat;
  for (auto axis = order.end(); axis != outermost;) {
    if (--axis == outermost) {
      coordinates[*axis] = rest;
    } else {
      Division division = divide(rest, shape[*axis]);
      coordinates[*axis] = std::move(division.remainder);
      rest = std::move(division.quotient);
    }
  }
  return coordinates;
}

}  // namespace jitfuse::ir
