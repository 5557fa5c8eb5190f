#include "ir/guards.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <ostream>

#include "ir/simplify.h"
#include "support/error.h"
#include "support/text.h"

namespace jitfuse::ir {
namespace {

using Relation = Condition::Relation;

/// Whether `a <= b` in every call. Huge constants, such as a slice's open end, could wrap.
bool is_at_most(const Size& a, const Size& b) {
  constexpr int64_t kSafe = int64_t{1} << 61;
  const auto modest = [](const Size& size) {
    return -kSafe < size.constant_term() && size.constant_term() < kSafe;
  };
  if (!modest(a) || !modest(b)) {
    return b == INT64_MAX;
  }
  return is_nonnegative(b - a) || is_nonnegative(expand(b - a));
}

bool is_product(const Size& size) {
  if (size.terms().size() != 1) {
    return false;
  }
  const Term& term = size.terms()[0];
  return term.coefficient > 0 && std::ranges::all_of(term.factors, [](const Atom& atom) {
           return atom->minimum.value_or(0) >= 2;
         });
}

/// Of two equal atoms, the one that ranks higher is replaced by the other.
std::tuple<bool, bool, int> rank(const Atom& atom) {
  return {!atom->minimum, atom->kind != Atom::Kind::Symbol, atom->id};
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Condition& condition) {
  return out << Legend().describe(condition);
}

void Legend::name(size_t symbol, std::string name) {
  if (names_.use_count() > 1) {
    names_ = std::make_shared<std::vector<std::string>>(*names_);
  }
  names_->resize(symbol + 1);
  names_->back() = std::move(name);
}

std::string Legend::spell(const Atom& atom) const {
  const auto at = static_cast<size_t>(atom->id);
  return at < names_->size() && !(*names_)[at].empty() ? (*names_)[at] : str("s", at);
}

std::string Legend::describe(const Condition& condition) const {
  constexpr std::array kSigns = {" == ", " != ", " < ", " <= "};
  const auto show = [&](const Size& size) {
    return to_string(expand(size), [&](const Atom& atom) { return spell(atom); });
  };
  return show(condition.left) + name_in(kSigns, condition.relation) + show(condition.right);
}

std::string Legend::objection(std::span<const Condition> conditions,
                              std::span<const int64_t> symbols) const {
  for (const Condition& condition : conditions) {
    const int64_t left = evaluate(condition.left, symbols);
    const int64_t right = evaluate(condition.right, symbols);
    if (std::array{left == right, left != right, left < right,
                   left <= right}[static_cast<size_t>(condition.relation)] ||
        (condition.stake && evaluate(*condition.stake, symbols) <= 0)) {
      continue;
    }
    std::set<std::string> values;
    for (const Size& side : {condition.left, condition.right}) {
      expand(side).mentions([&](const Atom& atom) {
        if (atom->kind == Atom::Kind::Symbol) {
          values.insert(str(spell(atom), " is ", symbols[atom->id]));
        }
        return false;
      });
    }
    return str("needs ", describe(condition), ", but ", join(values, " and "));
  }
  return "was made by another thread meanwhile";
}

Guards Guards::resumed(std::vector<int64_t> symbols) const {
  Guards later(std::move(symbols));
  later.recorded_ = recorded_;
  later.replacements_ = replacements_;
  later.legend_ = legend_;
  return later;
}

Size Guards::symbol(int64_t value, std::string name) {
  legend_.name(symbols_.size(), std::move(name));
  symbols_.push_back(value);
  return Size::symbol(static_cast<int>(symbols_.size() - 1), std::nullopt);
}

std::vector<int64_t> Guards::hints(std::span<const Size> sizes) const {
  std::vector<int64_t> values;
  for (const Size& size : sizes) {
    values.push_back(hint(size));
  }
  return values;
}

Size Guards::resolve(const Size& size) const {
  if (replacements_.empty()) {
    return size;
  }
  const auto replaced = [&](const Atom& atom) {
    const auto found = replacements_.find(atom);
    return found != replacements_.end() ? std::optional(found->second) : std::nullopt;
  };
  // A replacement may mention what was replaced later, and an atom may be one only once its own
  // operands are.
  constexpr int kMostRounds = 64;
  Size current = size;
  for (int round = 0; round < kMostRounds && !current.constant(); ++round) {
    Size next = rewrite(current, replaced);
    if (next == current) {
      break;
    }
    current = std::move(next);
  }
  return current;
}

Shape Guards::resolve(const Shape& shape) const {
  Shape resolved;
  for (const Size& size : shape) {
    resolved.push_back(resolve(size));
  }
  return resolved;
}

bool Guards::equal(const Size& a, const Size& b) {
  const bool same = hint(a) == hint(b);
  if (a == b) {
    return same;
  }
  const Size x = resolve(a);
  const Size y = resolve(b);
  if (same) {
    if (expand(x) != expand(y)) {
      record({x, Relation::Equal, y});
    }
    learn(x, y);
  } else if (!is_at_most(x + 1, y) && !is_at_most(y + 1, x)) {
    record({x, Relation::Unequal, y});
  }
  return same;
}

bool Guards::less(const Size& a, const Size& b) {
  const bool is_less = hint(a) < hint(b);
  const Size x = resolve(a);
  const Size y = resolve(b);
  if (is_less && !is_at_most(x + 1, y)) {
    record({x, Relation::Less, y});
  } else if (!is_less && !is_at_most(y, x)) {
    record({y, Relation::LessEqual, x});
  }
  return is_less;
}

bool Guards::exceeded(const Size& a, const Size& b, const Size& stake) {
  if (hint(a) >= hint(b)) {
    return less(a, b);
  }
  record({resolve(a), Relation::Less, resolve(b), resolve(stake)});
  return true;
}

void Guards::require_equal(const Size& a, const Size& b) {
  ensure(equal(a, b), "expected ", a, " and ", b, " to be equal");
}

int64_t Guards::pin(const Size& size) {
  const int64_t value = hint(size);
  equal(size, value);
  // A product is a constant only once its factors are.
  if (const Size rest = resolve(size); !rest.constant() && is_product(rest)) {
    for (const Atom& factor : rest.terms()[0].factors) {
      equal(Size(factor), hint(Size(factor)));
    }
  }
  return value;
}

void Guards::factor_out(const Size& size, const Size& divisor) {
  const Size factor = extent(divisor);
  const Size whole = resolve(size);
  const Atom* atom = whole.atom();
  if (atom == nullptr || (*atom)->kind != Atom::Kind::Symbol || (*atom)->minimum != 2 ||
      factor.mentions([&](const Atom& part) {
        return part->kind != Atom::Kind::Symbol || part->id == (*atom)->id;
      }) ||
      hint(whole) % hint(factor) != 0) {
    return;
  }
  record({remainder(whole, factor), Relation::Equal, 0});
  // The same symbol with another minimum is another atom, so the replacement does not recur.
  const Size rest = quotient(Size::symbol((*atom)->id, 1), factor);
  replacements_.emplace(*atom, factor * extent(rest));
}

bool Guards::divisible(const Size& index, int64_t divisor) {
  // Alignment asks this of sums and addresses, which are never worth replacing: no `equal` here.
  const auto host_divisible = [&](const Size& size, int64_t by) {
    const Size left = remainder(size, by);
    const bool varies = stake_ && resolve(left).mentions([&](const Atom& atom) {
      return atom->kind == Atom::Kind::Symbol && atom->minimum && varied_[atom->id];
    });
    const bool exact = hint(left) == 0 && !(varies && hint(*stake_) <= 0);
    // A count that was odd is seldom round, so a kernel for that needs more at stake.
    constexpr int64_t kMoreBytes = 56 << 20;
    record(exact ? Condition{left, Relation::Equal, 0}
                 : Condition{left, Relation::Unequal, 0, varies ? *stake_ - kMoreBytes : stake_});
    return exact;
  };
  std::vector<Term> on_host;
  for (const Term& term : index.terms()) {
    if (!term.on_device()) {
      on_host.push_back(term);
      continue;
    }
    const int64_t missing = divisor / std::gcd(term.coefficient, divisor);
    Size scale = 1;
    bool found = missing == 1;
    for (const Atom& factor : term.factors) {
      if (!factor->on_device) {
        scale = scale * Size(factor);
      } else if (!found && factor->kind == Atom::Kind::Remainder) {
        found = divisible(factor->operand, missing) && divisible(factor->bound, missing);
      }
    }
    if (!found && !host_divisible(scale, missing)) {
      return false;
    }
  }
  return host_divisible(Size(std::move(on_host)), divisor);
}

Size Guards::extent(const Size& size) {
  if (hint(size) < 2) {
    return pin(size);
  }
  Size resolved = resolve(size);
  if (is_product(resolved)) {
    return resolved;
  }
  Size expanded = resolve(expand(resolved));
  if (is_product(expanded)) {
    return expanded;
  }
  record({2, Relation::LessEqual, expanded});
  if (const Atom* atom = expanded.atom(); atom != nullptr && (*atom)->kind == Atom::Kind::Symbol) {
    Size bounded = Size::symbol((*atom)->id, 2);
    replacements_.emplace(*atom, bounded);
    return bounded;
  }
  return resolve(Size::opaque(expanded, 2));
}

void Guards::record(Condition condition) {
  const bool trivial = condition.left.constant() && condition.right.constant();
  if (!trivial && recorded_.insert(condition).second) {
    conditions_.push_back(std::move(condition));
  }
}

void Guards::learn(const Size& a, const Size& b) {
  if (a == b) {
    return;
  }
  if (is_product(a) && is_product(b)) {
    std::vector<Atom> common;
    std::set_intersection(a.terms()[0].factors.begin(), a.terms()[0].factors.end(),
                          b.terms()[0].factors.begin(), b.terms()[0].factors.end(),
                          std::back_inserter(common));
    if (const Size shared({Term{common, 1}}); !common.empty()) {
      learn(quotient(a, shared), quotient(b, shared));
      return;
    }
  }
  // One unknown, linearly: 2 * s - 1 == 5 gives s = 3.
  const Size difference = expand(a - b);
  const Size unknown = difference - difference.constant_term();
  if (unknown.terms().size() == 1 && unknown.terms()[0].factors.size() == 1) {
    const Size atom(unknown.terms()[0].factors[0]);
    replace(atom, hint(atom));
    return;
  }
  const bool b_first =
      a.atom() == nullptr || (b.atom() != nullptr && rank(*a.atom()) < rank(*b.atom()));
  if (!replace(b_first ? b : a, b_first ? a : b)) {
    replace(b_first ? a : b, b_first ? b : a);
  }
}

bool Guards::replace(const Size& from, const Size& to) {
  const Atom* atom = from.atom();
  const bool keeps_form = to.constant() || is_product(to);
  if (atom == nullptr || to.mentions(*atom) || (!keeps_form && (*atom)->minimum)) {
    return false;
  }
  replacements_.emplace(*atom, to);
  return true;
}

}  // namespace jitfuse::ir
