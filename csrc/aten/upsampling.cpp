// Resizing, by the nearest element or by interpolation. ATen finds the nearest element in float32,
// and its rounding shows.

#include <numeric>

#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

struct Resize {
  Size size;
  std::optional<double> factor;  ///< if it was given, it is used in place of the sizes' ratio
  std::optional<Value> inverse;  ///< of that in float64, if later calls may give another

  /// The distance in the input between two neighbours in the result.
  Value step(Value model, const Size& extent) const {
    return inverse  ? cast(*inverse, model.dtype())
           : factor ? model.like(1 / *factor)
                    : number_like(model, extent) / number_like(model, size);
  }
};

/// `extent * factor` rounded down, which ATen computes in float64.
Size scaled(const Size& extent, double factor, Guards& guards) {
  constexpr int64_t kBinarySteps = 1024;
  constexpr int64_t kSteps = kBinarySteps * 3 * 125;  // thirds and thousandths too
  supported_if(factor <= kBinarySteps, "the scale factor is too large");
  const int64_t steps = std::llround(factor * kSteps);
  const int64_t common = std::gcd(steps, kSteps);
  const Size numerator = extent * (steps / common);
  const int64_t denominator = kSteps / common;
  // The product of an inexact factor may be rounded to just below a whole number.
  if (static_cast<double>(steps) / kSteps == factor &&
      (kBinarySteps % denominator == 0 || !guards.equal(remainder(numerator, denominator), 0))) {
    return quotient(numerator, denominator);
  }
  return static_cast<int64_t>(static_cast<double>(guards.pin(extent)) * factor);
}

/// One overload has a list of sizes or a list of factors; the other has sizes, and then a factor or
/// None for each axis.
Resize resize_of(Call& call, size_t k, size_t factors_at) {
  Guards& guards = call.guards();
  if (call.has(1)) {
    const bool has_factor = call.has(factors_at + k) && call.real(factors_at + k) > 0;
    return {call.sizes(1)[k], has_factor ? std::optional(call.real(factors_at + k)) : std::nullopt};
  }
  const auto& factor = std::get<Real>(std::get<ListRef>(call[factors_at])->items[k]);
  const Size extent = guards.resolve(call.tensor(0)->sizes[2 + k]);
  // A whole factor allows a simpler kernel, and seldom changes.
  if (!guards.resolve(factor.bits).constant() && factor.value != std::trunc(factor.value)) {
    return {call.rehearsal().scaled(extent, factor), factor.value,
            1 / call.scalar(factor, DType::F64)};
  }
  guards.pin(factor.bits);
  return {scaled(extent, factor.value, guards), factor.value};
}

/// The whole number by which an axis grows, if ATen's arithmetic then equals a division by it.
std::optional<int64_t> whole_factor(const Size& extent, const Resize& resize, Guards& guards) {
  constexpr int64_t kExactUpTo = 1 << 21;
  const int64_t factor = guards.hint(resize.size) / guards.hint(extent);
  const auto times = static_cast<double>(factor);
  const bool divides = factor > 0 && !resize.inverse && resize.factor.value_or(times) == times &&
                       static_cast<float>(1 / times) * times >= 1 &&
                       guards.hint(resize.size) == factor * guards.hint(extent);
  return divides && guards.equal(resize.size, extent * factor) &&
                 guards.less(resize.size, kExactUpTo)
             ? std::optional(factor)
             : std::nullopt;
}

Value resized(Call& call, Value x, int axis, const Resize& resize, double center) {
  Guards& guards = call.guards();
  Shape shape = x.shape();
  const Size extent = shape[axis];
  shape[axis] = guards.extent(resize.size);
  std::vector<Size> at = axes_of(shape);
  if (const auto factor = whole_factor(extent, resize, guards)) {
    at[axis] = quotient(at[axis], *factor);
    return reindex(x, shape, at);
  }
  // Only some of ATen's kernels ignore the factor at these sizes, or compute in float64.
  supported_if(!resize.factor ||
                   (!guards.equal(resize.size, extent) && !guards.equal(resize.size, 2 * extent)),
               "ATen's kernels differ on a scale factor at this size");
  supported_if(call.on_gpu() || x.dtype() != DType::F64, "ATen computes its indices in float64");
  const Value place = cast(index_value(call.graph(), shape, at[axis]), DType::F32);
  const Value source = cast((place + center) * resize.step(place, extent), DType::I64);
  return gather(x, axis, min(source, number_like(source, extent - 1)));
}

/// `center` is the point of an element of the result that is looked up in the input.
Traced upsample(Call& call, double center) {
  Value x = call.elements(0);
  for (const int axis : axes_from(2, x)) {
    x = resized(call, x, axis, resize_of(call, axis - 2, 2), center);
  }
  return call.fresh(x);
}

/// An element along one axis that goes into each result, and its weight. Both are vectors.
struct Tap {
  Value place;
  Value weight;
};

/// Keys' cubic convolution kernel, at distances of up to 1 and from 1 to 2.
constexpr double kSharpness = -0.75;
Value cubic_near(Value t) { return ((kSharpness + 2) * t - (kSharpness + 3)) * t * t + 1; }
Value cubic_far(Value t) { return (((t - 5) * t + 8) * t - 4) * kSharpness; }

std::vector<Tap> taps_of(Call& call, const Size& extent, const Resize& resize, bool cubic) {
  const Size size = call.guards().extent(resize.size);
  const bool aligns_corners = call.flag(2);
  // Only some of ATen's kernels ignore the factor where the size stays.
  supported_if(
      aligns_corners || resize.factor.value_or(1) == 1 || !call.guards().equal(size, extent),
      "ATen's kernels differ on a scale factor that keeps the size");
  const Value place =
      cast(index_value(call.graph(), {size}, Size::variable(0, size)), compute_type(call.dtype()));
  Value source;
  if (aligns_corners) {
    source =
        place * (number_like(place, extent - 1) / number_like(place, size == 1 ? 1 : size - 1));
  } else {
    source = multiply_add(resize.step(place, extent), place + 0.5, -0.5);
    source = cubic ? source : max(source, 0);
  }
  const Value t = source - floor(source);
  const Value below = cast(floor(source), DType::I64);
  const auto tap = [&](int offset, Value weight) {
    return Tap{max(min(below + offset, number_like(below, extent - 1)), 0), weight};
  };
  if (!cubic) {
    return {tap(0, 1 - t), tap(1, t)};
  }
  return {tap(-1, cubic_far(t + 1)), tap(0, cubic_near(t)), tap(1, cubic_near(1 - t)),
          tap(2, cubic_far(2 - t))};
}

/// The weighted sum over the taps of the axes after those that `at` places already.
Value blend(Value x, const Shape& shape, const std::vector<std::vector<Tap>>& taps,
            std::vector<ir::Coordinate> at) {
  const int axis = static_cast<int>(at.size());
  if (axis == std::ssize(shape)) {
    return widen(gather(x, at));
  }
  at.emplace_back();
  std::optional<Value> total;
  for (const Tap& tap : taps[axis - 2]) {
    at.back() = along(tap.place, axis, shape);
    const Value weight = along(tap.weight, axis, shape);
    const Value inner = blend(x, shape, taps, at);
    total = total ? multiply_add(weight, inner, *total) : weight * inner;
  }
  return *total;
}

Traced interpolate(Call& call, bool cubic) {
  supported_if(is_floating(call.dtype()), "ATen resizes integers in fixed point");
  Shape shape = call.guards().resolve(call.tensor(0)->sizes);
  std::vector<std::vector<Tap>> taps;
  bool stays = true;
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    taps.push_back(taps_of(call, shape[axis], resize_of(call, axis - 2, 3), cubic));
    const Size size = taps.back()[0].place.shape()[0];
    stays = stays && call.guards().equal(size, shape[axis]);
    shape[axis] = size;
  }
  const Value x = call.elements(0);
  if (stays && call.on_gpu()) {  // ATen copies, so that an infinity does not reach its neighbours
    return call.fresh(x);
  }
  shape = call.guards().resolve(shape);
  const std::vector<Size> axes = axes_of(shape);
  return call.fresh(blend(x, shape, taps, {axes[0], axes[1]}));
}

/// Its window grows with the ratio of the sizes, so ATen computes it.
Traced antialiased(Call& call) {
  supported_if(!call.observed().requires_grad, "it has no lowering under gradients");
  Shape shape = call.tensor(0)->sizes;
  for (size_t axis = 2; axis < shape.size(); ++axis) {
    shape[axis] = call.guards().extent(resize_of(call, axis - 2, 3).size);
  }
  return call.fresh(call.by_aten(0, shape));
}

}  // namespace

void define_upsampling(Table& table) {
  for (const std::string mode : {"linear1d", "bilinear2d", "trilinear3d", "bicubic2d"}) {
    table.define("upsample_" + mode + " upsample_" + mode + ".vec",
                 [cubic = mode == "bicubic2d"](Call& call) { return interpolate(call, cubic); });
  }
  table.define(
      "_upsample_bilinear2d_aa _upsample_bilinear2d_aa.vec _upsample_bicubic2d_aa "
      "_upsample_bicubic2d_aa.vec",
      antialiased);
  for (const std::string suffix : {"1d", "2d", "3d", "1d.vec", "2d.vec", "3d.vec"}) {
    table.define("upsample_nearest" + suffix, [](Call& call) { return upsample(call, 0); });
    table.define("_upsample_nearest_exact" + suffix,
                 [](Call& call) { return upsample(call, 0.5); });
  }
}

}  // namespace jitfuse::aten
