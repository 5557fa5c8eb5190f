#pragma once

// The algebra of sizes and indices. It relies on two facts that whoever builds an expression must
// keep true: a divisor is positive, and an index that is divided is not negative where it is used.

#include <map>

#include "ir/size.h"

namespace jitfuse::ir {

/// `a / b` rounded down, and what remains. With `j < n`:
///
///   (i * n + j) / n  =>  i          (i * n + j) % n  =>  j          i / n / m  =>  i / (n * m)
Size quotient(const Size& a, const Size& b);
Size remainder(const Size& a, const Size& b);

/// The smaller of two expressions, neither of which is negative where it is used.
Size minimum(const Size& a, const Size& b);

inline Size ceil_quotient(const Size& a, const Size& b) { return quotient(a + b - 1, b); }

/// Joins the pieces of a divided index again, which is how contiguous axes merge.
///
///   (i / n) * n + i % n  =>  i          (i / n % m) * n + i % n  =>  i % (n * m)
Size recombine(Size size);

/// Replaces each atom that `replacement` answers for, at any depth, and simplifies.
Size rewrite(const Size& size, const std::function<std::optional<Size>(const Atom&)>& replacement);

/// Puts `values[k]` in the place of variable `k`, and recombines. Later variables stay.
Size substitute(const Size& size, std::span<const Size> values);

/// The same for the variables that `values` names, leaving the others.
Size substitute(const Size& size, const std::map<int, Size>& values);

/// Opens every opaque atom.
Size expand(const Size& size);

/// A host expression that `size` never exceeds, if one is known.
std::optional<Size> upper_bound(const Size& size);

/// Whether `size >= 0` follows from the atoms' ranges.
bool is_nonnegative(const Size& size);

/// The coordinates of element number `flat` of a dense `shape` whose axes lie in `order`.
/// Axes that `order` leaves out get 0.
std::vector<Size> unravel(const Size& flat, const Shape& shape, std::span<const int> order);

}  // namespace jitfuse::ir
