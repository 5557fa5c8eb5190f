// How far tensors are from each other, and from zero.

#include <cmath>

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

Traced dist(Call& call) {
  const Value a = call.in(0, call.promoted());
  const Value gap = a - call.in(1, call.promoted());
  const Axes all = axes_from(0, gap);
  return reduced(call, vector_norm(gap, all, call.real(2)), all);
}

/// [..., p, m] and [..., r, m] => [..., p, r]
Traced cdist(Call& call) {
  constexpr int64_t kMostFeatures = 16;  // ATen is faster with more, for it multiplies matrices
  Guards& guards = call.guards();
  const Shape& first = call.tensor(0)->sizes;
  const Shape& second = call.tensor(1)->sizes;
  supported_if(!guards.less(kMostFeatures, first.back()), "the points have too many features");
  guards.require_equal(first.back(), second.back());
  if (call.has(3)) {
    call.integer(3);  // ATen refuses a mode that it does not know
  }
  const int rank = static_cast<int>(call.observed().sizes.size());
  const auto apart = [&](size_t at, int from_end) {
    const Value x = call.elements(at);
    return insert_axis(x, call.tensor(at)->rank() - from_end);
  };
  const auto [a, b] = broadcast_together(apart(0, 1), apart(1, 2), guards);
  return reduced(call, vector_norm(widen(a) - widen(b), {rank}, call.real(2)), {rank});
}

Traced renorm(Call& call) {
  constexpr double kSlack = 1e-7;
  const Value x = input(call);
  Axes others = axes_from(0, x);
  std::erase(others, call.axis(2, call.tensor(0)->rank()));
  const double limit = call.real(3);
  const Value length = vector_norm(x, others, call.real(1));
  const Value factor = where(length > limit, limit / (length + kSlack), 1);
  return call.fresh(x * cast(broadcast(factor, x.shape()), x.dtype()));
}

/// Each step is rounded to the operands' dtype, since a comparison follows.
Traced isclose(Call& call) {
  const DType given = call.promoted();
  const Value a = call.in(0, given);
  const Value b = call.in(1, given);
  const Value same = call.flag(4) ? eq(a, b) | (is_nan(a) & is_nan(b)) : eq(a, b);
  const double relative = call.real(2);
  const double absolute = call.real(3);
  if (relative == 0 && absolute == 0) {
    return call.out(same);
  }
  const DType dtype = is_floating(part_type(given)) ? given : call.rehearsal().default_dtype;
  const auto rounded = [&](Value x) { return is_reduced(dtype) ? widen(narrow(x, dtype)) : x; };
  const Value other = call.in(1, dtype);
  const Value error = abs(rounded(call.in(0, dtype) - other));
  const Value allowed = rounded(absolute + abs(rounded(relative * other)));
  return call.out(same | ((error < HUGE_VAL) & (error <= allowed)));
}

}  // namespace

void define_distances(Table& table) {
  table.define("dist", dist);
  table.define("cdist", cdist);
  table.define("renorm", renorm);
  table.define("isclose", isclose);
  table.complex("dist renorm isclose");
}

}  // namespace jitfuse::aten
