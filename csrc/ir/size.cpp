#include "ir/size.h"

#include <algorithm>
#include <numeric>
#include <ostream>

#include "support/error.h"
#include "support/hash.h"

namespace jitfuse::ir {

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
  return std::any_of(factors.begin(), factors.end(), [](const Atom& a) { return a->on_device; });
}

Size::Size(int64_t constant) {
  if (constant != 0) {
    terms_.push_back({{}, constant});
  }
}

Size::Size(Atom atom) : terms_{Term{{std::move(atom)}, 1}} {}

Size::Size(std::vector<Term> terms) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return a.factors < b.factors; });
  for (Term& term : terms) {
    if (!terms_.empty() && terms_.back().factors == term.factors) {
      terms_.back().coefficient = wrapping_add(terms_.back().coefficient, term.coefficient);
    } else {
      terms_.push_back(std::move(term));
    }
  }
  std::erase_if(terms_, [](const Term& term) { return term.coefficient == 0; });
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

std::optional<int64_t> Size::constant() const {
  if (terms_.empty() || (terms_.size() == 1 && terms_[0].factors.empty())) {
    return constant_term();
  }
  return std::nullopt;
}

int64_t Size::constant_term() const {
  return !terms_.empty() && terms_[0].factors.empty() ? terms_[0].coefficient : 0;
}

const Atom* Size::atom() const {
  const bool lone = terms_.size() == 1 && terms_[0].coefficient == 1;
  return lone && terms_[0].factors.size() == 1 ? terms_[0].factors.data() : nullptr;
}

bool Size::on_device() const {
  return std::any_of(terms_.begin(), terms_.end(), std::mem_fn(&Term::on_device));
}

int64_t Size::weight() const {
  int64_t total = 0;
  for (const Term& term : terms_) {
    for (const Atom& factor : term.factors) {
      total += factor->weight;
    }
  }
  return total;
}

uint64_t Size::hash() const {
  uint64_t hash = 0;
  for (const Term& term : terms_) {
    hash = mix(hash, term.coefficient);
    for (const Atom& factor : term.factors) {
      hash = mix(hash, factor->hash);
    }
  }
  return hash;
}

bool Size::mentions(const std::function<bool(const Atom&)>& wanted) const {
  const auto in_atom = [&](const Atom& atom) {
    return wanted(atom) || (atom->kind != Atom::Kind::Variable &&
                            (atom->operand.mentions(wanted) || atom->bound.mentions(wanted)));
  };
  return std::any_of(terms_.begin(), terms_.end(), [&](const Term& term) {
    return std::any_of(term.factors.begin(), term.factors.end(), in_atom);
  });
}

bool Size::mentions(const Atom& wanted) const {
  return mentions([&](const Atom& atom) { return atom == wanted; });
}

Size operator+(const Size& a, const Size& b) {
  if (a.terms_.empty() || b.terms_.empty()) {
    return a.terms_.empty() ? b : a;
  }
  std::vector<Term> terms = a.terms_;
  terms.insert(terms.end(), b.terms_.begin(), b.terms_.end());
  return Size(std::move(terms));
}

Size operator-(const Size& a, const Size& b) { return a + b * -1; }

Size operator*(const Size& a, const Size& b) {
  std::vector<Term> terms;
  terms.reserve(a.terms_.size() * b.terms_.size());
  for (const Term& x : a.terms_) {
    for (const Term& y : b.terms_) {
      Term& term = terms.emplace_back();
      term.coefficient = wrapping_multiply(x.coefficient, y.coefficient);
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
  std::stable_sort(terms.begin(), terms.end(), [](const Term& a, const Term& b) {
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
