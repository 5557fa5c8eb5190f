// Operators that are another one with other arguments.

#include "aten/reshaping.h"
#include "aten/table.h"
#include "ir/simplify.h"
#include "support/text.h"

namespace jitfuse::aten {
namespace {

/// Lowers `call` as if it were one of the operator `name`, which gave the same `results`.
Traced lower_as(const Call& call, std::string_view name, std::vector<Traced> arguments,
                std::vector<Observed> results) {
  Rehearsal rehearsal = call.rehearsal();
  rehearsal.results = std::move(results);
  Call other(std::move(arguments), std::move(rehearsal), call.graph(), call.guards());
  return operators().entries().at(str("aten::", name)).lower(other);
}

Traced lower_as(const Call& call, std::string_view name, std::vector<Traced> arguments) {
  return lower_as(call, name, std::move(arguments), call.rehearsal().results);
}

Traced raise_rank(const Call& call, int rank) {
  std::vector<Traced> views;
  const auto raise = [&](const TensorRef& tensor) {
    return lower_as(call, "view", {tensor, list_of(at_least(rank, tensor->sizes))},
                    {call.rehearsal().results[views.size()]});
  };
  if (std::holds_alternative<TensorRef>(call[0])) {
    return raise(call.tensor(0));
  }
  for (const TensorRef& tensor : call.tensors(0)) {
    views.push_back(raise(tensor));
  }
  return list_of(views);
}

Traced split_along(const Call& call, int64_t axis) {
  if (!std::holds_alternative<Size>(call[1])) {
    return lower_as(call, "tensor_split.indices", {call[0], call[1], Size(axis)});
  }
  Guards& guards = call.guards();
  guards.require_equal(remainder(guards.resolve(call.tensor(0)->sizes[axis]), call.integer(1)), 0);
  return lower_as(call, "tensor_split.sections", {call[0], call[1], Size(axis)});
}

/// Rolls by half of each extent, after adding `rounding` to it.
Traced shift_by_half(const Call& call, int64_t rounding) {
  const Tensor& source = *call.tensor(0);
  Shape shifts;
  Shape axes;
  for (const int axis :
       call.has(1) ? call.axes(1, source.rank()) : ir::natural_order(source.rank())) {
    shifts.push_back(quotient(call.guards().resolve(source.sizes[axis]) + rounding, 2));
    axes.emplace_back(axis);
  }
  supported_if(!axes.empty(), "it shifts along no axis");
  return lower_as(call, "roll", {call[0], list_of(shifts), list_of(axes)});
}

}  // namespace

void define_synonyms(Table& table) {
  for (const int rank : {1, 2, 3}) {
    table.view(str("atleast_", rank, "d atleast_", rank, "d.Sequence"),
               [rank](Call& call) { return raise_rank(call, rank); });
  }
  table.view("hsplit.int hsplit.array",
             [](Call& call) { return split_along(call, call.tensor(0)->rank() == 1 ? 0 : 1); });
  table.view("vsplit.int vsplit.array", [](Call& call) { return split_along(call, 0); });
  table.view("dsplit.int dsplit.array", [](Call& call) { return split_along(call, 2); });
  table.define("ravel", [](Call& call) {
    return lower_as(call, "reshape", {call[0], list_of(Shape{product(call.tensor(0)->sizes)})});
  });
  table.define("fft_fftshift", [](Call& call) { return shift_by_half(call, 0); });
  table.define("fft_ifftshift", [](Call& call) { return shift_by_half(call, 1); });
  table.complex("ravel fft_fftshift fft_ifftshift");
}

}  // namespace jitfuse::aten
