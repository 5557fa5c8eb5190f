// Looking numbers up in a sorted sequence or in a small set.

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// Where each of the `wanted` would be inserted along the last axis of `sorted`. This is ATen's
/// bisection step for step, so the two agree on NaN and on a sequence that is not sorted.
Value bisect(Value sorted, Value wanted, bool after_equals, Guards& guards) {
  const Shape shape = wanted.shape();
  Value low = zeros(*wanted.graph, shape, DType::I64);
  if (is_empty(shape) || is_empty(sorted.shape())) {
    return low;
  }
  const Size length = sorted.shape().back();
  Value high = low + number_like(low, length);
  const std::vector<Size> axes = axes_of(shape);
  std::vector<ir::Coordinate> at(axes.begin(), axes.begin() + std::ssize(sorted.shape()) - 1);
  at.emplace_back();
  for (int64_t reach = 1; !guards.less(length, reach); reach *= 2) {
    const Value middle = apply(Op::Shr, {low + high, 1});
    at.back() = min(middle, number_like(low, length - 1));
    const Value found = widen(gather(sorted, at));
    const Value is_beyond = (low >= high) | (after_equals ? found > wanted : found >= wanted);
    high = where(is_beyond, middle, high);
    low = where(is_beyond, low, middle + 1);
  }
  return low;
}

Traced search(Call& call, size_t sorted_at, size_t wanted_at, bool after_equals) {
  const Shape& rows = call.tensor(sorted_at)->sizes;
  const bool is_tensor = std::holds_alternative<TensorRef>(call[wanted_at]);
  for (size_t axis = 0; axis + 1 < rows.size(); ++axis) {
    call.guards().require_equal(rows[axis], call.tensor(wanted_at)->sizes[axis]);
  }
  const Value sorted = cast(call.elements(sorted_at), call.promoted());
  const Value wanted = is_tensor ? cast(call.elements(wanted_at), call.promoted())
                                 : call.scalar(call[wanted_at], call.promoted());
  return call.fresh(bisect(sorted, widen(wanted), after_equals, call.guards()));
}

Traced searchsorted(Call& call) {
  supported_if(!call.has(5), "ATen checks a sorter on the host");
  return search(call, 0, 1, call.has(4) ? call.text(4) == "right" : call.flag(3));
}

Traced isin(Call& call) {
  constexpr int64_t kMostMembers = 64;  // with more, sorting them wins
  const Value members = widen(cast(call.elements(1), call.promoted()));
  const Size count = product(members.shape());

  supported_if(!call.guards().less(kMostMembers, count), "the set has too many members");
  const int last = call.tensor(0)->rank();
  const Value each = insert_axis(widen(cast(call.elements(0), call.promoted())), last);
  const auto [x, member] = broadcast_together(each, flattened(members), call.guards());
  const Value found = amax(eq(x, member), {last});
  return reduced(call, call.flag(3) ? ~found : found, {last});
}

}  // namespace

void define_searching(Table& table) {
  table.define("bucketize.Tensor", [](Call& call) { return search(call, 1, 0, call.flag(3)); });
  table.define("searchsorted.Tensor searchsorted.Scalar", searchsorted);
  table.define("isin.Tensor_Tensor", isin);
}

}  // namespace jitfuse::aten
