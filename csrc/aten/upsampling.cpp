// Resizing by the nearest element. ATen finds that element in float32, and its rounding shows.

#include <cmath>

#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

using ir::DType;
using ir::Shape;
using ir::Size;
using ir::Value;

struct Resize {
  Size size;
  std::optional<double> factor;  ///< if it was given, it is used in place of the sizes' ratio
};

/// `extent * factor` rounded down, for a factor with which that product is exact.
Size scaled(const Size& extent, double factor) {
  constexpr int64_t kSteps = 1024;
  const double steps = factor * kSteps;
  supported_if(steps == std::floor(steps) && factor <= kSteps);
  return quotient(extent * static_cast<int64_t>(steps), kSteps);
}

/// One overload has a list of sizes or a list of factors; the other has sizes, and then a factor or
/// None for each axis.
Resize resize_of(Call& call, size_t k) {
  if (call.has(1)) {
    const bool has_factor = call.has(2 + k) && call.real(2 + k) > 0;
    return {call.sizes(1)[k], has_factor ? std::optional(call.real(2 + k)) : std::nullopt};
  }
  const auto& factor = std::get<Real>(std::get<ListRef>(call[2])->items[k]);
  call.guards().pin(factor.bits);
  return {scaled(call.guards().resolve(call.tensor(0)->sizes[2 + k]), factor.value), factor.value};
}

/// The whole number by which an axis grows, if ATen's arithmetic then equals a division by it.
std::optional<int64_t> whole_factor(const Size& extent, const Resize& resize, ir::Guards& guards) {
  constexpr int64_t kExactUpTo = 1 << 21;
  const int64_t factor = guards.hint(resize.size) / guards.hint(extent);
  const auto times = static_cast<double>(factor);
  const bool divides = factor > 0 && resize.factor.value_or(times) == times &&
                       static_cast<float>(1 / times) * times >= 1 &&
                       guards.hint(resize.size) == factor * guards.hint(extent);
  return divides && guards.equal(resize.size, extent * factor) &&
                 guards.less(resize.size, kExactUpTo)
             ? std::optional(factor)
             : std::nullopt;
}

Value resized(Call& call, Value x, int axis, const Resize& resize, double center) {
  ir::Guards& guards = call.guards();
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
               (!guards.equal(resize.size, extent) && !guards.equal(resize.size, 2 * extent)));
  supported_if(call.on_gpu() || x.dtype() != DType::F64);
  const Value place = cast(index_value(call.graph(), shape, at[axis]), DType::F32);
  const Value step = resize.factor ? place.like(1 / *resize.factor)
                                   : number_like(place, extent) / number_like(place, shape[axis]);
  const Value source = cast((place + center) * step, DType::I64);
  return gather(x, axis, min(source, number_like(source, extent - 1)));
}

/// `center` is the point of an element of the result that is looked up in the input.
Traced upsample(Call& call, double center) {
  Value x = call.elements(0);
  for (const int axis : axes_from(2, x)) {
    x = resized(call, x, axis, resize_of(call, axis - 2), center);
  }
  return call.fresh(x);
}

}  // namespace

void define_upsampling(Table& table) {
  for (const std::string suffix : {"1d", "2d", "3d", "1d.vec", "2d.vec", "3d.vec"}) {
    table.define("upsample_nearest" + suffix, [](Call& call) { return upsample(call, 0); });
    table.define("_upsample_nearest_exact" + suffix,
                 [](Call& call) { return upsample(call, 0.5); });
  }
}

}  // namespace jitfuse::aten
