#include "ir/size.h"

#include <algorithm>
#include <numeric>
#include <ostream>
#include <utility>

#include "support/error.h"
#include "support/hash.h"

namespace jitfuse::ir {
namespace {

std::vector<Term> lone_term(Atom atom) {
  std::vector<Term> terms(1, Term{{}, 1});
  terms[0].factors.push_back(std::move(atom));
  return terms;
}

/// Sorted, with like terms added up and those that cancel dropped.
std::vector<Term> collected(std::vector<Term> terms) {
  std::ranges::sort(terms, {}, &Term::factors);
  for (size_t at = 1; at < terms.size(); ++at) {
    if (Term& before = terms[at - 1]; before.factors == terms[at].factors) {
      terms[at].coefficient =
          wrapping_add(terms[at].coefficient, std::exchange(before.coefficient, 0));
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  return terms;
}

}  // namespace

Atom::Atom(AtomData data) {
  const bool variable = data.kind == Kind::Variable;
  data.on_device = variable || data.operand.on_device() || data.bound.on_device();
  data.weight = variable ? 1 : 1 + data.operand.weight() + data.bound.weight();
  data.hash = mix(mix(mix(static_cast<uint64_t>(data.kind), data.id), data.operand.hash()),
                  mix(data.bound.hash(), data.minimum.value_or(-1)));
  data_ = std::make_shared<const AtomData>(std::move(data));
}

std::strong_ordering operator<=>(const Atom& a, const Atom& b) {
  if (a.data_ == b.data_) {
    return std::strong_ordering::equal;
  }
  return std::tie(a->kind, a->id, a->hash, a->minimum, a->operand, a->bound) <=>
         std::tie(b->kind, b->id, b->hash, b->minimum, b->operand, b->bound);
}

bool Term::on_device() const {
  return std::ranges::any_of(factors, [](const Atom& a) { return a->on_device; });
}

Size::Data::Data(std::vector<Term> canonical) : terms(std::move(canonical)) {
  for (const Term& term : terms) {
    hash = mix(hash, term.coefficient);
    for (const Atom& factor : term.factors) {
      on_device = on_device || factor->on_device;
      weight += factor->weight;
      hash = mix(hash, factor->hash);
    }
  }
}

constinit const Size::Data Size::kZero;

Size::Size(int64_t constant) {
  if (constant == 0) {
    return;
  }
  // Small constants have no owner, so that they cost neither an allocation nor a count.
  constexpr int64_t kReach = 1024;
  const auto terms_of = [](int64_t value) { return std::vector<Term>{{{}, value}}; };
  static const auto& small = *[&] {
    auto* all = new std::vector<Data>();  // threads may outlive static destructors
    for (int64_t value = -kReach; value <= kReach; ++value) {
      all->emplace_back(terms_of(value));
    }
    return all;
  }();
  data_ = -kReach <= constant && constant <= kReach
              ? std::shared_ptr<const Data>(std::shared_ptr<void>(), &small[constant + kReach])
              : std::make_shared<const Data>(terms_of(constant));
}

Size::Size(Atom atom) : Size(of_canonical(lone_term(std::move(atom)))) {}

Size::Size(std::vector<Term> terms) : Size(of_canonical(collected(std::move(terms)))) {}

Size Size::of_canonical(std::vector<Term> terms) {
  if (terms.empty() || (terms.size() == 1 && terms[0].factors.empty())) {
    return terms.empty() ? 0 : terms[0].coefficient;
  }
  return Size(std::make_shared<const Data>(std::move(terms)));
}

Size Size::symbol(int id, std::optional<int64_t> minimum) {
  return Size(Atom({.kind = Atom::Kind::Symbol, .id = id, .minimum = minimum}));
}

Size Size::opaque(Size value, std::optional<int64_t> minimum, int id) {
  return Size(Atom(
      {.kind = Atom::Kind::Opaque, .id = id, .minimum = minimum, .operand = std::move(value)}));
}

Size Size::variable(int id, Size extent) {
  if (extent == 1) {
    return 0;
  }
  return Size(
      Atom({.kind = Atom::Kind::Variable, .id = id, .minimum = 0, .bound = std::move(extent)}));
}

const Atom* Size::atom() const {
  const bool lone = terms().size() == 1 && terms()[0].coefficient == 1;
  return lone && terms()[0].factors.size() == 1 ? terms()[0].factors.data() : nullptr;
}

bool Size::mentions(const std::function<bool(const Atom&)>& wanted) const {
  const auto in_atom = [&](const Atom& atom) {
    return wanted(atom) || (atom->kind != Atom::Kind::Variable &&
                            (atom->operand.mentions(wanted) || atom->bound.mentions(wanted)));
  };
  return std::any_of(terms().begin(), terms().end(),
                     [&](const Term& term) { return std::ranges::any_of(term.factors, in_atom); });
}

bool Size::mentions(const Atom& wanted) const {
  return mentions([&](const Atom& atom) { return atom == wanted; });
}

std::strong_ordering operator<=>(const Size& a, const Size& b) {
  return a.data_ == b.data_ ? std::strong_ordering::equal : a.terms() <=> b.terms();
}

bool operator==(const Size& a, const Size& b) {
  return a.data_ == b.data_ || (a.hash() == b.hash() && a.terms() == b.terms());
}

Size Size::combine(const Size& a, const Size& b, int64_t scale) {
  if (b.terms().empty()) {
    return a;
  }
  if (a.terms().empty() && scale == 1) {
    return b;
  }
  if (a.constant() && b.constant()) {
    return wrapping_add(a.constant_term(), wrapping_multiply(scale, b.constant_term()));
  }
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  auto next = a.terms().begin();
  for (const Term& term : b.terms()) {
    while (next != a.terms().end() && next->factors < term.factors) {
      terms.push_back(*next++);
    }
    const bool meets = next != a.terms().end() && next->factors == term.factors;
    const int64_t sum =
        wrapping_add(meets ? next++->coefficient : 0, wrapping_multiply(scale, term.coefficient));
    if (sum != 0) {
      terms.push_back({term.factors, sum});
    }
  }
  terms.insert(terms.end(), next, a.terms().end());
  return of_canonical(std::move(terms));
}

Size operator+(const Size& a, const Size& b) { return Size::combine(a, b, 1); }

Size operator-(const Size& a, const Size& b) { return Size::combine(a, b, -1); }

Size operator*(const Size& a, const Size& b) {
  if (a.constant()) {
    return Size::combine(0, b, a.constant_term());
  }
  if (b.constant()) {
    return Size::combine(0, a, b.constant_term());
  }
  std::vector<Term> terms;
  terms.reserve(a.terms().size() * b.terms().size());
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back();
      term.coefficient = wrapping_multiply(x.coefficient, y.coefficient);
      term.factors.reserve(x.factors.size() + y.factors.size());
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors));
    }
  }
  return Size(std::move(terms));
}

Size product(std::span<const Size> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies<>());
}

Size product(const Shape& shape, std::span<const int> axes) {
  Size elements = 1;
  for (const int axis : axes) {
    elements = elements * shape[axis];
  }
  return elements;
}

std::vector<Size> axes_of(const Shape& shape) {
  std::vector<Size> axes;
  for (const Size& extent : shape) {
    axes.push_back(Size::variable(static_cast<int>(axes.size()), extent));
  }
  return axes;
}

Size dot(std::span<const Size> coordinates, std::span<const Size> strides) {
  ensure(coordinates.size() <= strides.size(), "a coordinate has no stride");
  return std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(), Size());
}

std::vector<Size> dense_strides(const Shape& shape, std::span<const int> order) {
  std::vector<Size> strides(shape.size());
  Size stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = stride * shape[*axis];
  }
  return strides;
}

std::vector<int> natural_order(size_t rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

namespace {

int64_t evaluate(const Atom& atom, std::span<const int64_t> symbols) {
  switch (atom->kind) {
    case Atom::Kind::Symbol:
      return symbols[atom->id];
    case Atom::Kind::Opaque:
      return evaluate(atom->operand, symbols);
    case Atom::Kind::Quotient:
      return floor_quotient(evaluate(atom->operand, symbols), evaluate(atom->bound, symbols));
    case Atom::Kind::Remainder:
      return floor_remainder(evaluate(atom->operand, symbols), evaluate(atom->bound, symbols));
    case Atom::Kind::Minimum:
      return std::min(evaluate(atom->operand, symbols), evaluate(atom->bound, symbols));
    case Atom::Kind::Variable:
      break;
  }
  fail("the host cannot evaluate the index ", Size(atom));
}

using Namer = std::function<std::string(const Atom&)>;

std::string enclosed(const Size& size, const Namer& name) {
  const std::string text = to_string(size, name);
  return size.atom() != nullptr || size.constant() ? text : str("(", text, ")");
}

std::string to_string(const Atom& atom, const Namer& name) {
  if (atom->kind == Atom::Kind::Symbol || atom->kind == Atom::Kind::Variable) {
    return name(atom);
  }
  if (atom->kind == Atom::Kind::Opaque) {
    return enclosed(atom->operand, name);
  }
  if (atom->kind == Atom::Kind::Minimum) {
    return str("at_most(", to_string(atom->operand, name), ", ", to_string(atom->bound, name), ")");
  }
  return str("(", enclosed(atom->operand, name), atom->kind == Atom::Kind::Quotient ? " / " : " % ",
             enclosed(atom->bound, name), ")");
}

}  // namespace

int64_t evaluate(const Size& size, std::span<const int64_t> symbols) {
  int64_t sum = 0;
  for (const Term& term : size.terms()) {
    int64_t value = term.coefficient;
    for (const Atom& factor : term.factors) {
      value = wrapping_multiply(value, evaluate(factor, symbols));
    }
    sum = wrapping_add(sum, value);
  }
  return sum;
}

std::string to_string(const Size& size, const Namer& name) {
  // What is added comes before what is subtracted, and the constant last of each.
  std::vector<Term> terms = size.terms();
  std::ranges::stable_sort(terms, [](const Term& a, const Term& b) {
    return std::pair(a.coefficient < 0, a.factors.empty()) <
           std::pair(b.coefficient < 0, b.factors.empty());
  });
  std::string text;
  for (const Term& term : terms) {
    const bool negative = term.coefficient < 0;
    const auto bits = static_cast<uint64_t>(term.coefficient);
    const uint64_t magnitude = negative ? 0 - bits : bits;
    std::vector<std::string> parts;
    if (magnitude != 1 || term.factors.empty()) {
      parts.push_back(str(magnitude));
    }
    for (const Atom& factor : term.factors) {
      parts.push_back(to_string(factor, name));
    }
    if (text.empty()) {
      text = negative ? "-" : "";
    } else {
      text += negative ? " - " : " + ";
    }
    text += join(parts, " * ");
  }
  return text.empty() ? "0" : text;
}

std::ostream& operator<<(std::ostream& out, const Size& size) {
  return out << to_string(size, [](const Atom& atom) {
           return str(atom->kind == Atom::Kind::Symbol ? "s" : "i", atom->id);
         });
}

}  // namespace jitfuse::ir
