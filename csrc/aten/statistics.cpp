#include "aten/statistics.h"

#include <algorithm>
#include <cmath>

#include "ir/complex.h"

namespace jitfuse::aten {
namespace {

/// An int32 that orders as `x` does, with NaN above all and -0 equal to 0.
Value rank_of(Value x) {
  if (!is_floating(x.dtype())) {
    return cast(x, DType::I32);
  }
  const Value pattern = cast(bits(x + 0), DType::I32);
  return where(is_nan(x), INT32_MAX, where(pattern < 0, pattern ^ INT32_MAX, pattern));
}

}  // namespace

Axes axes_from(int first, Value x) {
  Axes axes = ir::natural_order(x.shape().size());
  axes.erase(axes.begin(), axes.begin() + first);
  return axes;
}

Size count(Value x, const Axes& axes) { return product(x.shape(), axes); }

Value number_like(Value model, const Size& size) {
  return cast(argument(*model.graph, size, DType::I64), model.dtype());
}

Value drop(Value x, const Axes& axes) {
  const Shape before = x.shape();
  Axes kept = axes_from(0, x);
  std::erase_if(kept, [&](int axis) { return std::ranges::count(axes, axis) > 0; });
  Shape after;
  for (const int axis : kept) {
    after.push_back(before[axis]);
  }
  const std::vector<Size> at = axes_of(after);
  std::vector<Size> coordinates(before.size());
  for (size_t axis = 0; axis < kept.size(); ++axis) {
    coordinates[kept[axis]] = at[axis];
  }
  return reindex(x, after, coordinates);
}

Value insert_axis(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + axis, 1);
  std::vector<Size> at = axes_of(shape);
  at.erase(at.begin() + axis);
  return reindex(x, shape, at);
}

Value asserted(Value valid, Value x) {
  const int last = static_cast<int>(x.shape().size());
  return drop(gather(insert_axis(x, last), last, insert_axis(cast(~valid, DType::I64), last)),
              {last});
}

Value along(Value vector, int axis, const Shape& shape) {
  return reindex(vector, shape, {axes_of(shape)[axis]});
}

Value accumulable(Value x) { return is_floating(part_type(x.dtype())) ? x : cast(x, DType::I64); }

Value mean(Value x, const Axes& axes) {
  if (is_complex(x.dtype())) {
    return on_parts(x, [&](Value part) { return mean(part, axes); });
  }
  return sum(x, axes) / number_like(x, count(x, axes));
}

Value variance(Value x, const Axes& axes, ir::Operand correction) {
  if (is_complex(x.dtype())) {
    const Value along_real = variance(real(x), axes, correction);
    return along_real + variance(imag(x), axes, correction);
  }
  const Size elements = count(x, axes);
  const Value freedom = elements == 0 ? x.like(0.0) : number_like(x, elements) - correction;
  const Value squares = reduce(Op::Deviation, x, axes);
  // Only the value takes no fewer degrees of freedom than 0.
  return with_gradient(squares / max(freedom, 0), {squares, freedom}, [](const ir::Pullback& p) {
    return ir::Gradients{p.gradient / p.inputs[1]};
  });
}

Value vector_norm(Value x, const Axes& axes, double order) {
  if (order == 0) {
    return with_gradient(sum(cast(ne(x, 0), part_type(x.dtype())), axes), {x},
                         [](const ir::Pullback& /*unused*/) { return ir::Gradients(); });
  }
  if (order == 1 || count(x, axes) == 1) {
    return sum(abs(x), axes);
  }
  if (std::isinf(order)) {
    return extreme_or_nan(order > 0 ? Op::Amax : Op::Amin, abs(x), axes);
  }
  const Value norm = order == 2 ? sqrt(sum(squared_magnitude(x), axes))
                                : pow(sum(pow(abs(x), order), axes), 1 / order);
  // At a norm of zero, and below order 1 at any zero, the gradient is zero.
  return with_gradient(norm, x, [order](Value g, Value x, Value norm) {
    const Value is_zero = eq(norm, 0);
    const Value safe = where(is_zero, 1, norm);
    const Value scale = where(is_zero, 0, g / (order == 2 ? safe : pow(safe, order - 1)));
    Value factor = broadcast(scale, x.shape());
    if (order < 2 && !is_complex(x.dtype())) {
      return sign(x) * factor * where(eq(x, 0), 0, pow(where(eq(x, 0), 1, abs(x)), order - 1));
    }
    if (order != 2) {
      factor = factor * where(eq(x, 0), 0, pow(where(eq(x, 0), 1, abs(x)), order - 2));
    }
    return x * cast(factor, x.dtype());
  });
}

Value extreme_or_nan(Op op, Value x, const Axes& axes) {
  if (count(x, axes) == 0 || count(x, axes) == 1) {
    return reduce(op, x, axes);
  }
  x = exact(x);
  return with_gradient(reduce(op, detach(x), axes), x, [axes](Value g, Value x, Value top) {
    const Value hit = cast(eq(x, broadcast(top, x.shape())) | is_nan(x), x.dtype());
    return hit * broadcast(g / sum(hit, axes), x.shape());
  });
}

Value standardize(Value x, const Axes& axes, Value epsilon) {
  const Value square = variance(x, axes);
  const Value scale = rsqrt(square + epsilon);
  // The mean of equal elements may be rounded, and the scale would magnify that.
  const Value factor = scale * cast(ne(square, 0), scale.dtype());
  const Value y = (x - broadcast(mean(x, axes), x.shape())) * broadcast(factor, x.shape());
  const Value result = with_gradient(y, {x, scale}, [axes](const Pullback& p) {
    const Value g = p.gradient;
    const auto spread = [&](Value each) { return broadcast(each, g.shape()); };
    const Value centered = g - spread(mean(g, axes));
    return Gradients{multiply_add(p.result, spread(-mean(g * p.result, axes)), centered) *
                     spread(p.inputs[1])};
  });
  return distinct(result);  // so that the rule reads it before it is rounded to 16 bits
}

Value softmax(Value x, const Axes& axes) {
  const Value e = exp(x - broadcast(amax(detach(x), axes), x.shape()));
  const Value y = e * broadcast(1 / sum(e, axes), x.shape());
  return with_gradient(y, x, [axes](Value g, Value /*x*/, Value y) {
    return y * (g - broadcast(sum(g * y, axes), y.shape()));
  });
}

Value log_softmax(Value x, const Axes& axes) {
  const Value shifted = x - broadcast(amax(detach(x), axes), x.shape());
  const Value y = shifted - broadcast(log(sum(exp(shifted), axes)), x.shape());
  return with_gradient(y, x, [axes](Value g, Value /*x*/, Value y) {
    return g - exp(y) * broadcast(sum(g, axes), y.shape());
  });
}

Value argmax(Value x, const Axes& axes, Value position, const Size& end, Guards& guards) {
  const Value span = position.like(int64_t{1} << 32);
  if (bytes(x.dtype()) <= 4 && x.dtype() != DType::U32 && guards.less(end, int64_t{1} << 32)) {
    // One pass is enough where a value and its position fit in one word.
    const Value last = position.like(int64_t{UINT32_MAX});
    const Value key = (cast(rank_of(x), DType::I64) * span) | (position ^ last);
    return ~amax(key, axes) & last;
  }
  const Value is_top = eq(x, broadcast(amax(detach(x), axes), x.shape()));
  const Value wins = is_floating(x.dtype()) ? is_top | is_nan(x) : is_top;
  return amin(where(wins, position, position.like(INT64_MAX)), axes);
}

Value input(const Call& call) { return widen(cast(call.elements(0), call.dtype())); }

Axes chosen_axes(const Call& call, size_t at) {
  const int rank = call.tensor(0)->rank();
  const Axes axes = call.has(at) ? call.axes(at, rank) : Axes();
  return axes.empty() ? ir::natural_order(rank) : axes;
}

TensorRef reduced(Call& call, Value value, const Axes& axes) {
  const bool keeps = call.observed().sizes.size() == value.shape().size();
  return call.fresh(keeps ? value : drop(value, axes));
}

}  // namespace jitfuse::aten
