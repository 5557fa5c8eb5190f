// Operators that write at positions which a tensor gives.

#include <algorithm>
#include <map>

#include "aten/subscripts.h"
#include "aten/table.h"
#include "autodiff/rules.h"
#include "ir/complex.h"

namespace jitfuse::aten {
namespace {

/// Elements of the first argument, and what comes to each.
struct Update {
  Value base;
  Selection selection;
  Value source;

  bool is_empty() const { return product(selection.shape) == 0 || product(base.shape()) == 0; }
};

/// Atomic operations have 32 or 64 bits, so narrower types are combined in a wider copy.
DType atomic_type(DType dtype) {
  if (bytes(dtype) >= 4) {
    return dtype;
  }
  return is_floating(dtype) ? DType::F32 : DType::I32;
}

Value widened(Value x) { return cast(widen(x), atomic_type(x.dtype())); }

Value combined(const Call& call, Op put, const Update& update) {
  const DType dtype = update.base.dtype();
  // A copy would go back over elements that another thread may have written meanwhile.
  const bool may_copy = !call.rehearsal().in_place || call.tensor(0)->memory->buffer < 0 ||
                        call.tensor(0)->memory->replaced;
  supported_if((dtype == atomic_type(dtype) && !is_complex(dtype)) || may_copy,
               "it updates an argument whose dtype has no atomics");
  if (is_complex(dtype)) {
    supported_if(put == Op::PutSum, "of complex updates, only sums have a lowering");
    const auto part = [&](Value (*of)(Value)) {
      return combined(call, put, {of(update.base), update.selection, of(update.source)});
    };
    const Value first = part(ir::real);
    return ir::complex(first, part(ir::imag));
  }
  const bool rounds = is_floating(dtype) && (put == Op::PutSum || put == Op::PutProd);
  supported_if(
      !rounds || !call.rehearsal().deterministic || (put == Op::PutSum && may_copy),
      "it multiplies or updates an argument atomically, and deterministic algorithms are on");
  // The gradient of an extreme goes to the elements that equal it.
  const auto operand = [&](Value x) { return rounds ? widened(x) : exact(widened(x)); };
  return scatter(put, operand(update.base), update.selection.coordinates, operand(update.source));
}

Value replaced(const Update& update) {
  return scatter(Op::Put, update.base, update.selection.coordinates, update.source);
}

Traced finish(Call& call, Value result) {
  result = narrow(result, call.dtype());
  return call.fresh(
      call.tensor(0)->rank() == 0 && !result.shape().empty() ? reindex(result, {}, {0}) : result);
}

/// With `is_uniform`, all elements of the source are equal, so it does not matter which comes last.
Traced replace(Call& call, const Update& update, bool is_uniform) {
  supported_if(is_uniform || !call.rehearsal().deterministic,
               "indices could repeat, and deterministic algorithms are on");
  return finish(call, update.is_empty() ? update.base : replaced(update));
}

Value average(const Call& call, const Update& update, Value total, bool with_base) {
  Update counting = update;
  const Value one = constant(call.graph(), int64_t{1}, DType::I32);
  counting.base = broadcast(one.like(int64_t{with_base}), update.base.shape());
  counting.source = broadcast(one, update.selection.shape);
  const Value count = cast(max(combined(call, Op::PutSum, counting), 1), total.dtype());
  if (is_floating(total.dtype())) {
    return total / count;
  }
  // ATen sums and counts in the dtype itself, and rounds the quotient down.
  total = cast(cast(total, call.dtype()), total.dtype());
  return total / count - cast(fmod(total, count) < 0, total.dtype());
}

/// `total`, an extreme without the `original` base, which eager's gradient counts among the ties.
Value counting_ties_with(Value total, const Update& update, Value original) {
  std::vector<Value> inputs{widened(update.base), exact(widened(update.source)),
                            exact(widened(original))};
  std::vector<std::optional<Size>> fixed;
  for (const ir::Coordinate& coordinate : update.selection.coordinates) {
    const auto* data = std::get_if<Value>(&coordinate);
    fixed.push_back(data != nullptr ? std::nullopt : std::optional(std::get<Size>(coordinate)));
    if (data != nullptr) {
      inputs.push_back(*data);
    }
  }
  return with_gradient(total, inputs, [fixed](const ir::Pullback& p) {
    std::vector<ir::Coordinate> places;
    places.reserve(fixed.size());
    auto data = p.inputs.begin() + 3;
    for (const std::optional<Size>& each : fixed) {
      places.push_back(each ? ir::Coordinate(p.guards.resolve(*each)) : *data++);
    }
    return autodiff::shared_among_ties(p.gradient, p.result, p.inputs[2], p.inputs[1], places);
  });
}

Traced reduce(Call& call, Update update, const std::string& how, bool with_base = true) {
  static const std::map<std::string, std::pair<Op, Op>> kinds{
      {"sum", {Op::PutSum, Op::Sum}},        {"add", {Op::PutSum, Op::Sum}},
      {"mean", {Op::PutSum, Op::Sum}},       {"prod", {Op::PutProd, Op::Prod}},
      {"multiply", {Op::PutProd, Op::Prod}}, {"amax", {Op::PutAmax, Op::Amax}},
      {"max", {Op::PutAmax, Op::Amax}},      {"amin", {Op::PutAmin, Op::Amin}},
      {"min", {Op::PutAmin, Op::Amin}}};
  const auto [put, reduction] = kinds.at(how);
  if (update.is_empty()) {
    return finish(call, update.base);
  }
  supported_if(!is_complex(call.dtype()) || (with_base && how != "mean"),
               "this reduction has no lowering for complex numbers");
  const Value original = update.base;
  if (!with_base) {
    const Value nothing = broadcast(widen(update.base).like(int64_t{0}), {0});
    const Value identity = narrow(reduce(reduction, nothing, std::array{0}), call.dtype());
    update.base =
        replaced({update.base, update.selection, broadcast(identity, update.selection.shape)});
  }
  Value total = combined(call, put, update);
  if (!with_base && (put == Op::PutAmax || put == Op::PutAmin)) {
    total = counting_ties_with(total, update, original);
  }
  return finish(call, how == "mean" ? average(call, update, total, with_base) : total);
}

/// A number, or a 0-dim tensor, for each selected element.
Value filling(Call& call, size_t at, const Shape& shape) {
  return broadcast(narrow(call.checked(at), call.dtype()), shape);
}

/// Of `scatter` and its kin. The source may be larger than the index.
Update by_elements(Call& call) {
  Update update{indexable(call, 0)};
  const int axis = call.axis(1, call.tensor(0)->rank());
  if (call.tensor(2)->observed.empty()) {
    update.selection.shape = {0};
    return update;
  }
  update.selection = select_elements(call, update.base.shape(), axis, indexable(call, 2));
  const Shape& shape = update.selection.shape;
  if (!std::holds_alternative<TensorRef>(call[3])) {
    update.source = filling(call, 3, shape);
    return update;
  }
  const Value source = indexable(call, 3);
  for (size_t at = 0; at < shape.size(); ++at) {
    call.guards().less(source.shape()[at], shape[at]);
  }
  update.source = reindex(source, shape, axes_of(shape));
  return update;
}

/// Of `index_add` and its kin.
Update by_slices(Call& call) {
  Update update{indexable(call, 0)};
  update.selection =
      select_slices(update.base.shape(), call.axis(1, call.tensor(0)->rank()), indexable(call, 2));
  const Value source = indexable(call, 3);
  const Shape& shape = update.selection.shape;
  supported_if(source.shape().size() == shape.size(), "the source has another number of axes");
  for (size_t at = 0; at < shape.size(); ++at) {
    supported_if(call.guards().equal(source.shape()[at], shape[at]),
                 "the source has another shape");
  }
  update.source = broadcast(source, shape);
  return update;
}

Traced index_add(Call& call) {
  Update update = by_slices(call);
  if (!call.equals(4, 1)) {
    update.source = narrow(widen(update.source) * call.checked(4), call.dtype());
  }
  return reduce(call, update, "sum");
}

Traced index_fill(Call& call) {
  Update update{indexable(call, 0)};
  const int axis = call.axis(1, call.tensor(0)->rank());
  update.selection = select_slices(update.base.shape(), axis,
                                   wrapped(indexable(call, 2), update.base.shape()[axis]));
  update.source = filling(call, 3, update.selection.shape);
  supported_if(!is_active(update.source), "its gradient counts a repeated index once");
  return replace(call, update, /*is_uniform=*/true);
}

/// `x[mask] = values` is a `where`, if all selected places get the same values.
Traced assign_by_mask(Call& call, int first, const Tensor& mask) {
  const Value x = call.elements(0);
  const Shape shape = x.shape();
  const int end = first + mask.rank();
  for (int axis = first; axis < end; ++axis) {
    call.guards().require_equal(mask.sizes[axis - first], shape[axis]);
  }
  const std::vector<Size> axes = axes_of(shape);
  const Value chosen =
      reindex(call.elements(mask), shape, {axes.begin() + first, axes.begin() + end});

  Shape selected = shape;
  std::vector<Size> at = axes;
  selected.insert(selected.erase(selected.begin() + first, selected.begin() + end), 1);
  at.insert(at.erase(at.begin() + first, at.begin() + end), 0);
  const Value values =
      widen(reindex(stretched(call, cast(call.elements(2), call.dtype()), selected), shape, at));
  return finish(call, where(chosen, call.flag(3) ? widen(x) + values : values, widen(x)));
}

Traced index_put(Call& call) {
  const std::vector<Traced>& items = std::get<ListRef>(call[1])->items;
  const auto is_tensor = [](const Traced& item) { return std::holds_alternative<TensorRef>(item); };
  if (const auto first = std::ranges::find_if(items, is_tensor);
      std::count_if(first, items.end(), is_tensor) == 1 &&
      std::get<TensorRef>(*first)->observed.dtype == DType::Bool) {
    const Tensor& mask = *std::get<TensorRef>(*first);
    const int axis = static_cast<int>(first - items.begin());
    const Shape& given = call.tensor(2)->sizes;
    const size_t back = call.tensor(0)->rank() - axis - mask.rank() + 1;  // of the selected places
    if (given.size() < back || given[given.size() - back] == 1) {
      return assign_by_mask(call, axis, mask);
    }
  }
  Update update{call.elements(0)};
  update.selection = select_by_subscripts(call, update.base.shape(), call[1]);
  update.source = stretched(call, cast(call.elements(2), call.dtype()), update.selection.shape);
  return call.flag(3) ? reduce(call, update, "sum")
                      : replace(call, update, product(call.tensor(2)->sizes) == 1);
}

}  // namespace

void define_scatters(Table& table) {
  table.update("scatter.src", [](Call& call) { return replace(call, by_elements(call), false); });
  table.update("scatter.value", [](Call& call) { return replace(call, by_elements(call), true); });
  table.update("scatter_add", [](Call& call) { return reduce(call, by_elements(call), "sum"); });
  table.update("scatter.reduce scatter.value_reduce",
               [](Call& call) { return reduce(call, by_elements(call), call.text(4)); });
  table.update("scatter_reduce.two", [](Call& call) {
    return reduce(call, by_elements(call), call.text(4), call.flag(5));
  });
  table.update("index_copy", [](Call& call) { return replace(call, by_slices(call), false); });
  table.update("index_reduce", [](Call& call) {
    return reduce(call, by_slices(call), call.text(4), call.flag(5));
  });
  table.update("index_add", index_add);
  table.update("index_fill.int_Scalar index_fill.int_Tensor", index_fill);
  table.update("index_put index_put.hacked_twin", index_put);
  table.complex(
      "scatter.src scatter.value scatter_add scatter.reduce scatter.value_reduce index_copy "
      "index_add index_fill.int_Scalar index_fill.int_Tensor index_put index_put.hacked_twin");
}

}  // namespace jitfuse::aten
