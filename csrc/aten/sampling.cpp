// Reading images at places that a grid gives, from -1 to 1 along each axis.

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

enum class Interpolation : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

class Sampler {
 public:
  explicit Sampler(Call& call) : call_(call) {
    call.guards().require_equal(call.tensor(1)->sizes[0], call.tensor(0)->sizes[0]);
    call.guards().pin(call.tensor(1)->sizes.back());
    image_ = cast(call.elements(0), call.dtype());
    grid_ = widen(cast(call.elements(1), call.dtype()));
    shape_ = grid_.shape();
    shape_.pop_back();
    shape_.insert(shape_.begin() + 1, image_.shape()[1]);
  }

  const Shape& shape() const { return shape_; }

  /// The sum over the neighbours along the axes that `at` does not place yet.
  Value blend(std::vector<ir::Coordinate> at, std::optional<Value> inside) const {
    const int axis = static_cast<int>(at.size());
    if (axis == std::ssize(shape_)) {
      return where(inside.value(), widen(gather(image_, at)), 0);
    }
    const Value place = place_along(axis);
    const Value last = number_like(place, image_.shape()[axis] - 1);
    const auto neighbour = [&](Value own) {
      const Value is_inside = (own >= 0) & (own <= last);
      std::vector<ir::Coordinate> further = at;
      further.emplace_back(cast(where(is_inside, own, 0), DType::I64));
      return blend(further, inside ? *inside & is_inside : is_inside);
    };
    if (static_cast<Interpolation>(call_.integer(2)) == Interpolation::Nearest) {
      return distinct(neighbour(round(detach(place))), {place});
    }
    const Value below = floor(detach(place));
    const Value first = (below + 1 - place) * neighbour(below);
    return first + (place - below) * neighbour(below + 1);
  }

 private:
  /// In pixels. A place on the border has no slope.
  Value place_along(int axis) const {
    const std::vector<Size> axes = axes_of(shape_);
    std::vector<Size> at{axes[0]};
    at.insert(at.end(), axes.begin() + 2, axes.end());
    at.emplace_back(std::ssize(shape_) - 1 - axis);
    const Value given = reindex(grid_, shape_, at);
    const Value extent = number_like(given, image_.shape()[axis]);
    const Value place =
        call_.flag(4) ? (given + 1) / 2 * (extent - 1) : multiply_add(given + 1, extent, -1) / 2;
    if (static_cast<Outside>(call_.integer(3)) == Outside::Border) {
      return where(place > 0, where(place < extent - 1, place, extent - 1), 0);
    }
    constexpr double kFar = 0x1p31;  // ATen reads nothing at such a place, or at NaN
    return where(abs(detach(place)) < kFar, place, -2);
  }

  Call& call_;
  Value image_;
  Value grid_;
  Shape shape_;
};

Traced sample(Call& call) {
  supported_if(!call.observed().empty() && is_floating(call.dtype()), "it has no elements");
  const Sampler sampler(call);
  // On a GPU, ATen rounds 16-bit places in ways that move them by pixels.
  if (static_cast<Interpolation>(call.integer(2)) == Interpolation::Cubic ||
      static_cast<Outside>(call.integer(3)) == Outside::Reflection || is_reduced(call.dtype())) {
    supported_if(!call.observed().requires_grad && call.tensor(0)->observed.dtype == call.dtype() &&
                     call.tensor(1)->observed.dtype == call.dtype(),
                 "it is cubic, reflects or has 16 bits, under gradients or autocast");
    return call.fresh(call.by_aten(0, sampler.shape()));
  }
  const std::vector<Size> axes = axes_of(sampler.shape());
  return call.fresh(sampler.blend({axes[0], axes[1]}, std::nullopt));
}

Traced affine_grid(Call& call) {
  Guards& guards = call.guards();
  supported_if(!call.observed().empty(), "it has no elements");
  Shape shape = call.sizes(1);
  const int64_t axes = std::ssize(shape) - 2;
  shape.erase(shape.begin() + 1);
  std::ranges::transform(shape, shape.begin(),
                         [&](const Size& each) { return guards.extent(each); });
  call.require_shape({0}, {shape[0], axes, axes + 1});
  shape.emplace_back(axes);
  shape = guards.resolve(shape);
  const std::vector<Size> at = axes_of(shape);
  const Value theta = widen(cast(call.elements(0), call.dtype()));
  const auto column = [&](int64_t number) {
    return reindex(theta, shape, {at[0], at.back(), number});
  };
  Value total = column(axes);
  for (int64_t number = 0; number < axes; ++number) {
    const Size& extent = shape[axes - number];
    const Value twice =
        cast(index_value(call.graph(), shape, 2 * at[axes - number]), theta.dtype());
    const Value span = number_like(theta, call.flag(2) && extent != 1 ? extent - 1 : extent);
    total = multiply_add((twice - number_like(theta, extent - 1)) / span, column(number), total);
  }
  return call.fresh(total);
}

}  // namespace

void define_sampling(Table& table) {
  table.define("grid_sampler", sample);
  table.define("affine_grid_generator", affine_grid);
}

}  // namespace jitfuse::aten
