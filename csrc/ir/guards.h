#pragma once

#include <map>
#include <set>

#include "ir/size.h"

namespace jitfuse::ir {

/// A relation between two host expressions.
struct Condition {
  enum class Relation : uint8_t { Equal, Unequal, Less, LessEqual };
  Size left;
  Relation relation = Relation::Equal;
  Size right;
  /// Of a condition that only speed depends on: it is waived unless this is positive.
  std::optional<Size> stake;

  friend std::strong_ordering operator<=>(const Condition& a, const Condition& b) = default;
};

std::ostream& operator<<(std::ostream& out, const Condition& condition);

/// What symbols stand for, such as `x.size(0)`. Copies are cheap.
class Legend {
 public:
  void name(size_t symbol, std::string name);
  std::string describe(const Condition& condition) const;
  /// The first of the `conditions` that does not hold, with the values that it has.
  std::string objection(std::span<const Condition> conditions,
                        std::span<const int64_t> symbols) const;

 private:
  std::string spell(const Atom& atom) const;

  std::shared_ptr<std::vector<std::string>> names_ = std::make_shared<std::vector<std::string>>();
};

/// Answers questions about symbolic sizes from the call at hand, and keeps each answer as a
/// condition that a later call must meet to reuse what was built on it. What is true of every
/// call leaves no condition.
class Guards {
 public:
  Guards() = default;
  explicit Guards(std::vector<int64_t> symbols) : symbols_(std::move(symbols)) {}

  /// For code that runs only after these guards have held, in a call with other `symbols`. It knows
  /// what they know, and begins with no conditions.
  Guards resumed(std::vector<int64_t> symbols) const;

  /// A new symbol, of which nothing is known but that it is `value` now. `name` is for people.
  Size symbol(int64_t value, std::string name = {});
  const std::vector<int64_t>& symbols() const { return symbols_; }
  const std::vector<Condition>& conditions() const { return conditions_; }

  const Legend& legend() const { return legend_; }

  /// The value in this call, with no guard: good for choosing, never for correctness.
  int64_t hint(const Size& size) const { return evaluate(size, symbols_); }
  std::vector<int64_t> hints(std::span<const Size> sizes) const;

  /// `size` simplified by the equalities that are guarded so far.
  Size resolve(const Size& size) const;
  Shape resolve(const Shape& shape) const;

  bool equal(const Size& a, const Size& b);
  bool less(const Size& a, const Size& b);
  /// As `less`, where code for a larger `b` is right for any, and only slower. So a later call may
  /// have a smaller one, unless its `stake` is positive.
  bool exceeded(const Size& a, const Size& b, const Size& stake);
  /// Whether `size` lies strictly between `-bound` and `bound`.
  bool is_within(const Size& size, int64_t bound) {
    return less(size, bound) && less(-bound, size);
  }
  /// Guards an equality that is known to hold in this call.
  void require_equal(const Size& a, const Size& b);
  /// The value in this call, which later calls must have too.
  int64_t pin(const Size& size);
  /// If `size` is a symbol and a multiple of `divisor`, writes it as that multiple from now on, so
  /// that splitting its axis keeps every product exact.
  void factor_out(const Size& size, const Size& divisor);
  /// Whether `index` is a multiple of `divisor` at every value of its variables.
  bool divisible(const Size& index, int64_t divisor);

  /// From now on, "not divisible" only chooses code that is slower, but right for any call. So it
  /// is guarded only for calls in which `stake` is positive. In others, a size that has `varied`
  /// and is round now counts as odd, since it will be.
  void waive_remainders(Size stake, std::vector<bool> varied) {
    stake_ = std::move(stake);
    varied_ = std::move(varied);
  }

  /// `size` in the form that all extents and strides of tensors have: a constant, or a product
  /// that is at least 2. Sizes of 0 and 1 change how operators behave, so they are guarded.
  Size extent(const Size& size);

 private:
  void record(Condition condition);
  void learn(const Size& a, const Size& b);
  bool replace(const Size& from, const Size& to);

  std::vector<int64_t> symbols_;
  std::vector<Condition> conditions_;
  std::set<Condition> recorded_;
  Legend legend_;
  std::optional<Size> stake_;
  std::vector<bool> varied_;
  std::map<Atom, Size> replacements_;
};

}  // namespace jitfuse::ir

namespace jitfuse {
using ir::Guards;
}  // namespace jitfuse
