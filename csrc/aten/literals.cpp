// Tensors that are written out as numbers.

#include <algorithm>

#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// Numbers that can change are parameters, and each is a branch of the kernel.
constexpr size_t kMostChanging = 64;

/// Appends the numbers of nested lists, whose lengths are guarded already.
void flatten(const Traced& data, std::vector<Traced>& numbers) {
  if (const auto* list = std::get_if<ListRef>(&data)) {
    for (const Traced& item : (*list)->items) {
      flatten(item, numbers);
    }
  } else {
    numbers.push_back(data);
  }
}

bool is_constant(const Traced& number) {
  const auto* size = std::get_if<Size>(&number);
  const auto* real = std::get_if<Real>(&number);
  return (size == nullptr || size->constant()) && (real == nullptr || real->bits.constant());
}

/// ATen refuses a number that the dtype cannot hold.
Value element(Call& call, const Traced& number) {
  Call single({number}, {}, call.graph(), call.guards());
  return narrow(single.checked(0, call.dtype()), call.dtype());
}

Traced literal(Call& call) {
  supported_if(!call.has(3) || !call.flag(3), "its result is a new leaf of autograd's graph");
  std::vector<Traced> numbers;
  flatten(call[0], numbers);
  const Shape shape(call.observed().sizes.begin(), call.observed().sizes.end());
  if (numbers.size() <= 1) {
    return call.fresh(element(call, numbers.empty() ? Traced(false) : numbers[0]), shape);
  }
  if (call.rehearsal().keep && std::ranges::all_of(numbers, is_constant)) {
    return call.fresh(call.rehearsal().keep(), shape);
  }
  supported_if(numbers.size() <= kMostChanging, "too many of its numbers can change");
  std::vector<Value> pieces;
  pieces.reserve(numbers.size());
  for (const Traced& number : numbers) {
    pieces.push_back(broadcast(element(call, number), {1}));
  }
  const Value flat = concat(pieces, 0, [](const Size& sum) { return sum; });
  const Size position = dot(axes_of(shape), dense_strides(shape, ir::natural_order(shape.size())));
  return call.fresh(reindex(flat, shape, {position}), shape);
}

}  // namespace

void define_literals(Table& table) {
  table.define(
      "tensor tensor.float tensor.int tensor.bool as_tensor.list as_tensor.float as_tensor.int "
      "as_tensor.bool prim::NumToTensor.Scalar prim::NumToTensor.bool",
      literal);
}

}  // namespace jitfuse::aten
