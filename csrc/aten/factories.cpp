// Tensors made from numbers alone. Their dtype, device and layout show in ATen's result.

#include <cmath>

#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// Under deterministic algorithms, ATen fills it with NaN or with the largest integer.
TensorRef unfilled(Call& call, const Shape& sizes) {
  const DType dtype = call.dtype();
  if (!call.rehearsal().fills_empty) {
    return call.fresh(zeros(call.graph(), {}, dtype), sizes, Tensor::Kind::Unfilled);
  }
  supported_if(dtype != DType::U64, "it is filled with the largest uint64");
  const int64_t largest = bytes(dtype) < 8 ? static_cast<int64_t>(info(dtype).largest) : INT64_MAX;
  const Traced filling =
      is_floating(part_type(dtype)) ? Traced(Real::constant(NAN)) : Size(largest);
  return call.fresh(call.scalar(filling, dtype), sizes);
}

/// `name`, `name_like` and `new_name`. `fill`, if there is one, is given the position of the
/// argument after the size.
void family(Table& table, const std::string& name, const std::string& overload,
            const std::function<Value(Call&, size_t)>& fill) {
  const auto make = [=](Call& call, const Shape& sizes, size_t next) {
    return fill ? call.fresh(narrow(fill(call, next), call.dtype()), sizes) : unfilled(call, sizes);
  };
  table.define(name + overload, [=](Call& call) { return make(call, call.sizes(0), 1); });
  table.define(name + "_like", [=](Call& call) { return make(call, call.tensor(0)->sizes, 1); });
  table.define("new_" + name, [=](Call& call) { return make(call, call.sizes(1), 2); });
}

Value number(Call& call, int64_t value) {
  return constant(call.graph(), value, compute_type(call.dtype()));
}

/// The type in which ATen counts.
DType accumulator(Call& call) {
  if (!is_floating(call.dtype())) {
    return DType::I64;
  }
  return call.on_gpu() || is_reduced(call.dtype()) ? compute_type(call.dtype()) : DType::F64;
}

/// The argument as an integer, which stays symbolic if it is one.
std::optional<Size> whole(Call& call, size_t at) {
  if (std::holds_alternative<Size>(call[at])) {
    return call.size(at);
  }
  const double value = call.real(at);
  const bool exact = std::trunc(value) == value && std::abs(value) < 0x1p53;
  return exact ? std::optional<Size>(static_cast<int64_t>(value)) : std::nullopt;
}

Size count_steps(Call& call, const Size& start, const Size& end, int64_t step) {
  const Size distance = step > 0 ? end - start : start - end;
  call.guards().less(distance, 0);  // ATen refuses bounds in the wrong order
  return call.guards().extent(ceil_quotient(distance, std::abs(step)));
}

/// `given` is how many of the end, the start and the step are arguments.
Traced arange(Call& call, size_t given) {
  const auto start = given > 1 ? whole(call, 0) : Size(0);
  const auto end = whole(call, given > 1 ? 1 : 0);
  const auto step = given > 2 ? whole(call, 2) : Size(1);
  Size count = call.observed().sizes[0];
  if (start && end && step) {
    count = count_steps(call, *start, *end, call.guards().pin(*step));
  } else {
    for (size_t at = 0; at < given; ++at) {
      call.real(at);
    }
  }
  const DType counted = accumulator(call);
  Value x = cast(index_value(call.graph(), {count}, Size::variable(0, count)), counted);
  if (given > 1) {
    x = given > 2 ? multiply_add(call.in(2, counted), x, call.in(0, counted))
                  : x + call.in(0, counted);
  }
  return call.fresh(narrow(x, call.dtype()), {count});
}

/// The first half counts up from the start and the second down from the end, so both are exact.
Value evenly_spaced(Call& call) {
  // Which integer a point is truncated to depends on how each of ATen's kernels rounds.
  supported_if(is_floating(part_type(call.dtype())), "the dtype is not floating");
  const Size count = call.guards().extent(call.size(2));
  const Value start = call.checked(0);
  if (count == 0 || count == 1) {
    return broadcast(start, {count});
  }
  const Value end = call.checked(1);
  const Value i = index_value(call.graph(), {count}, Size::variable(0, count));
  const Value last = argument(call.graph(), count - 1, DType::I64);
  const Value step = (end - start) / cast(last, start.dtype());
  return where(i < argument(call.graph(), quotient(count, 2), DType::I64),
               multiply_add(step, cast(i, start.dtype()), start),
               multiply_add(-step, cast(last - i, start.dtype()), end));
}

Traced logspace(Call& call) {
  const Value exponents = evenly_spaced(call);
  if (exponents.shape()[0] == 1) {
    // ATen then takes the power of the numbers as they are, and refuses one that overflows.
    if (!std::holds_alternative<std::complex<double>>(call[0])) {
      call.real(0);
    }
    call.real(3);
    const DType exact = is_complex(call.dtype()) ? DType::C128 : DType::F64;
    const Value base = call.in(3, exact);
    return call.fresh(cast(pow(base, call.in(0, exact)), call.dtype()), {1});
  }
  return call.fresh(pow(call.in(3), exponents));
}

Traced eye(Call& call, size_t columns) {
  const Shape shape{call.guards().extent(call.size(0)), call.guards().extent(call.size(columns))};
  const std::vector<Size> axes = axes_of(shape);
  const Value diagonal =
      eq(index_value(call.graph(), shape, axes[0]), index_value(call.graph(), shape, axes[1]));
  return call.fresh(cast(diagonal, call.dtype()), shape);
}

}  // namespace

void define_factories(Table& table) {
  const auto zero = [](Call& call, size_t /*next*/) { return number(call, 0); };
  family(table, "zeros", "", zero);
  family(table, "empty", ".memory_format", {});
  family(table, "ones", "", [](Call& call, size_t /*next*/) { return number(call, 1); });
  family(table, "full", "", [](Call& call, size_t next) { return call.checked(next); });
  table.define("fill.Scalar", [](Call& call) { return call.out(call.checked(1)); });
  table.define("scalar_tensor", [](Call& call) { return call.out(call.checked(0)); });
  table.define("arange", [](Call& call) { return arange(call, 1); });
  table.define("arange.start", [](Call& call) { return arange(call, 2); });
  table.define("arange.start_step", [](Call& call) { return arange(call, 3); });
  table.define("linspace", [](Call& call) { return call.fresh(evenly_spaced(call)); });
  table.define("logspace", logspace);
  table.complex("linspace logspace");
  table.define("eye", [](Call& call) { return eye(call, 0); });
  table.define("eye.m", [](Call& call) { return eye(call, 1); });
}

}  // namespace jitfuse::aten
