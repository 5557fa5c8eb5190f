#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace jitfuse::ir {

struct AtomData;

/// An indivisible factor of a `Size`. Immutable and compared by structure.
class Atom {
 public:
  enum class Kind : uint8_t {
    Symbol,    ///< an integer that the host reads on each call: a size, stride, address or argument
    Opaque,    ///< a host expression that is not looked into, so that products of it stay products
    Variable,  ///< an axis or a loop index, from 0 up to its extent
    Quotient,  ///< rounded down; the divisor is positive
    Remainder,  ///< of that division
    Minimum,    ///< of two indices, neither of which is negative
  };

  explicit Atom(AtomData data);
  const AtomData* operator->() const { return data_.get(); }

  friend std::strong_ordering operator<=>(const Atom& a, const Atom& b);
  friend bool operator==(const Atom& a, const Atom& b) { return std::is_eq(a <=> b); }

 private:
  std::shared_ptr<const AtomData> data_;
};

/// A constant times atoms, which are sorted.
struct Term {
  std::vector<Atom> factors;
  int64_t coefficient = 0;

  bool on_device() const;
  friend std::strong_ordering operator<=>(const Term& a, const Term& b) = default;
};

/// A symbolic integer: a size, a stride or an index. It is a polynomial in a canonical form, so
/// that equal expressions are mostly equal values. Arithmetic wraps at 64 bits. Copies share
/// their terms, since planning is mostly copying sizes.
class Size {
 public:
  Size() = default;
  Size(int64_t constant);  // NOLINT(google-explicit-constructor): sizes read as algebra
  explicit Size(Atom atom);
  explicit Size(std::vector<Term> terms);

  static Size symbol(int id, std::optional<int64_t> minimum);
  /// Opaque atoms with different `id`s are different, whatever they hold.
  static Size opaque(Size value, std::optional<int64_t> minimum, int id = 0);
  /// An `extent` of 0 stands for one that is not known.
  static Size variable(int id, Size extent);

  /// Sorted by their factors. No coefficient is zero.
  const std::vector<Term>& terms() const { return data().terms; }
  std::optional<int64_t> constant() const {
    return weight() == 0 ? std::optional(constant_term()) : std::nullopt;
  }
  int64_t constant_term() const {
    return !terms().empty() && terms()[0].factors.empty() ? terms()[0].coefficient : 0;
  }
  /// The atom, if the expression is nothing else.
  const Atom* atom() const;
  /// Whether it depends on a variable, so that only a kernel can compute it.
  bool on_device() const { return data().on_device; }
  /// The number of atoms if it were written out as a tree.
  int64_t weight() const { return data().weight; }
  uint64_t hash() const { return data().hash; }
  /// Whether `wanted` is true of any atom, at any depth. A variable's extent is not searched.
  bool mentions(const std::function<bool(const Atom&)>& wanted) const;
  bool mentions(const Atom& wanted) const;

  friend Size operator+(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend std::strong_ordering operator<=>(const Size& a, const Size& b);
  friend bool operator==(const Size& a, const Size& b);

 private:
  struct Data {
    Data() = default;
    explicit Data(std::vector<Term> canonical);

    std::vector<Term> terms;
    bool on_device = false;
    int64_t weight = 0;
    uint64_t hash = 0;
  };

  explicit Size(std::shared_ptr<const Data> data) : data_(std::move(data)) {}
  static Size of_canonical(std::vector<Term> terms);
  /// `a + scale * b`
  static Size combine(const Size& a, const Size& b, int64_t scale);

  const Data& data() const { return data_ ? *data_ : kZero; }

  static const Data kZero;
  std::shared_ptr<const Data> data_;  ///< null for 0
};

struct AtomData {
  Atom::Kind kind = Atom::Kind::Symbol;
  int id = 0;
  std::optional<int64_t> minimum;
  Size operand;  ///< what is opaque, divided or limited
  Size bound;    ///< a variable's extent, the divisor, or the limit
  // Derived from the above:
  bool on_device = false;
  int64_t weight = 1;
  uint64_t hash = 0;
};

using Shape = std::vector<Size>;

Size product(std::span<const Size> sizes);
Size product(const Shape& shape, std::span<const int> axes);

/// A variable for each axis of `shape`, numbered by position.
std::vector<Size> axes_of(const Shape& shape);

/// The sum of `coordinates[k] * strides[k]`.
Size dot(std::span<const Size> coordinates, std::span<const Size> strides);

/// The strides of a dense tensor whose axes lie in `order`, outermost first.
std::vector<Size> dense_strides(const Shape& shape, std::span<const int> order);

/// 0, 1, … `rank` - 1.
std::vector<int> natural_order(size_t rank);

/// The value of a host expression, given that of each symbol.
int64_t evaluate(const Size& size, std::span<const int64_t> symbols);

/// Prints `size`; `name` spells its symbols and variables.
std::string to_string(const Size& size, const std::function<std::string(const Atom&)>& name);
std::ostream& operator<<(std::ostream& out, const Size& size);

constexpr int64_t wrapping_add(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
constexpr int64_t wrapping_multiply(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}
/// Both give 0 for a divisor that is not positive, which a guard is then about to reject.
constexpr int64_t floor_quotient(int64_t a, int64_t b) {
  return b <= 0 ? 0 : a / b - (a % b < 0 ? 1 : 0);
}
constexpr int64_t floor_remainder(int64_t a, int64_t b) {
  return b <= 0 ? 0 : a % b + (a % b < 0 ? b : 0);
}

}  // namespace jitfuse::ir

namespace jitfuse {
using ir::Shape;
using ir::Size;
}  // namespace jitfuse
