// Random tensors and dropout. Each element is a function of the generator's state and of its place
// in memory, so every kernel that needs it, in backward too, draws the same number.

#include <cmath>

#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// The random bits of one tensor, whose axes lie as the result's do.
class Draw {
 public:
  Draw(Call& call, Shape shape) : Draw(call, std::move(shape), call.observed().order()) {}

  Draw(Call& call, Shape shape, const std::vector<int>& order) : shape_(std::move(shape)) {
    supported_if(!call.rehearsal().on_host && !call.observed().empty(),
                 "it draws on the CPU, or draws nothing");
    for (Size& size : shape_) {
      size = call.guards().extent(size);
    }
    element_ = dot(axes_of(shape_), dense_strides(shape_, order));
    std::tie(key_, counter_) = call.rehearsal().draw();
  }

  /// A uint32 for each element, or word `which` of the `words` that each has.
  Value word(int which = 0, int words = 1) const {
    const Size number = element_ * words + which;
    const Value block = index_value(*key_.graph, shape_, quotient(number, 4));
    const Value within = index_value(*key_.graph, shape_, remainder(number, 4));
    return cast(apply(Op::Philox, {key_, counter_, block, within}), DType::U32);
  }

  /// In [0, 1), as a float32 or a float64, with all the bits that it has below 1.
  Value uniform(DType dtype) const {
    if (dtype == DType::F32) {
      return cast(apply(Op::Shr, {word(), 8}), dtype) * 0x1p-24;
    }
    const Value low = cast(apply(Op::Shr, {word(1, 2), 11}), dtype);
    return cast(word(0, 2), dtype) * 0x1p-32 + low * 0x1p-53;
  }

  /// One bit is the sign, so that both tails are as exact as small probabilities are.
  Value normal(DType dtype) const {
    const Value first = dtype == DType::F32 ? word() : word(0, 2);
    const Value fraction = dtype == DType::F32 ? constant(*key_.graph, 0.5, dtype)
                                               : (cast(word(1, 2), dtype) + 0.5) * 0x1p-32;
    const Value tail = (cast(apply(Op::Shr, {first, 1}), dtype) + fraction) * 0x1p-32;
    const Value below = apply(Op::Ndtri, {tail});
    return where(eq(first & 1, 0), below, -below);
  }

  /// True with a `probability`, one float32 below 1. Integers compare faster than they convert.
  Value chance(Value probability) const {
    constexpr double kLargest = 0x1p32 - 256;
    return word() < cast(min(probability * 0x1p32, kLargest), DType::U32);
  }

 private:
  Shape shape_;
  Size element_;
  Value key_;
  Value counter_;
};

DType real_type(const Call& call) {
  supported_if(is_floating(call.dtype()), "the dtype is not floating");
  return compute_type(call.dtype());
}

/// In [low, high), also after it is rounded to the result's dtype.
Traced uniform(Call& call, const Shape& shape, double low, double high) {
  const Value unit = Draw(call, shape).uniform(real_type(call));
  const Value x = low == 0 && high == 1 ? unit : multiply_add(high - low, unit, low);
  const auto rounded = [&](Value each) { return widen(cast(each, call.dtype())); };
  const Value drawn = rounded(x);
  return call.fresh(where(eq(drawn, rounded(x.like(high))), low, drawn));
}

Value normal(Call& call, const Shape& shape) { return Draw(call, shape).normal(real_type(call)); }

Traced scaled_normal(Call& call, const Shape& shape, size_t mean_at) {
  call.real(mean_at + 1);  // ATen refuses a negative one
  const Value noise = normal(call, shape);
  const Value mean = broadcast(detach(call.in(mean_at, noise.dtype())), noise.shape());
  return call.fresh(multiply_add(call.in(mean_at + 1, noise.dtype()), noise, mean));
}

/// Where the probabilities are a tensor, one that is outside [0, 1] is an error on the device.
Traced bernoulli(Call& call, size_t at) {
  const Shape shape = call.guards().resolve(call.tensor(0)->sizes);
  const Draw draw(call, shape);
  if (!std::holds_alternative<TensorRef>(call[at])) {
    const double probability = call.real(at);
    const Value hit = draw.chance(constant(call.graph(), probability, DType::F32));
    return call.fresh(cast(hit | hit.like(int64_t{probability == 1}), call.dtype()));
  }
  const Value given = widen(detach(call.elements(at)));
  supported_if(is_floating(given.dtype()) && given.shape().size() <= shape.size(),
               "a parameter is not floating, or has more axes than the result");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    call.guards().require_equal(call.shape()[axis], shape[axis]);
  }
  const Value probability = broadcast(given, shape);
  const Value hit = draw.uniform(given.dtype()) < probability;
  return call.fresh(cast(asserted((probability >= 0) & (probability <= 1), hit), call.dtype()));
}

/// A sample is the class whose waiting time, at the rate of its weight, ends first. With
/// replacement each sample waits anew, and without it the next is the first of those that are left.
Traced multinomial(Call& call) {
  constexpr int64_t kMostTurns = 16;
  constexpr int64_t kMostWaits = 1 << 24;  // beyond which ATen's search of running sums is faster
  Guards& guards = call.guards();
  const int axis = call.tensor(0)->rank() - 1;
  const Size samples = guards.extent(call.size(1));
  const bool replaces = call.flag(2) && samples != 1;
  Value weights = insert_axis(widen(detach(call.elements(0))), axis);
  Shape shape = weights.shape();
  supported_if(replaces ? guards.less(product(shape) * samples, kMostWaits)
                        : !guards.less(kMostTurns, samples),
               "it draws many samples");
  guards.less(shape.back(), replaces ? 0 : samples);  // ATen refuses that
  shape[axis] = replaces ? samples : 1;
  weights = broadcast(weights, shape);

  const Axes last{axis + 1};
  const Value wait =
      -log1p(-Draw(call, shape, ir::natural_order(shape.size())).uniform(weights.dtype()));
  Value speed = where(weights > 0, weights / wait, -1);
  const Value position = index_value(call.graph(), shape, axes_of(shape).back());
  const Value is_valid =
      amin((weights >= 0) & (weights < HUGE_VAL), last) & amax(weights > 0, last);
  std::vector<Value> turns;
  for (int64_t turn = replaces ? 1 : guards.pin(samples); turn > 0; --turn) {
    const Value first = argmax(speed, last, position, shape.back(), guards);
    speed = where(eq(position, broadcast(first, shape)), -2, speed);
    turns.push_back(drop(asserted(is_valid, first), last));
  }
  return call.fresh(joined(turns, axis, DType::I64, guards));
}

/// Which elements a dropout keeps. With `by_channel`, one draw decides for all of a channel.
Value kept(Call& call, bool by_channel) {
  const Shape shape = call.guards().resolve(call.tensor(0)->sizes);
  Shape drawn = shape;
  if (by_channel) {
    std::fill(drawn.begin() + 2, drawn.end(), 1);
  }
  return broadcast(~Draw(call, drawn).chance(call.in(1, DType::F32)), shape);
}

/// Guards that the probability lies strictly between 0 and 1, or else fixes it.
bool is_partial(Call& call) {
  const Real& rate = std::get<Real>(call[1]);
  if (call.guards().less(0, rate.bits) && call.guards().less(rate.bits, Real::constant(1).bits)) {
    return true;
  }
  call.real(1);
  return false;
}

Value dropped_out(Call& call, Value keep) {
  const Value x = call.in(0);
  const Real& rate = std::get<Real>(call[1]);
  const Value scale = rate.bits.constant() ? x.like(1 / (1 - rate.value))
                                           : cast(1 / (1 - call.in(1, DType::F64)), x.dtype());
  return x * where(keep, scale, 0);
}

/// Dropped elements take the least value of a SELU, and the mean and the variance stay.
Value alpha_dropped_out(Call& call, Value keep) {
  constexpr double kSaturation = 1.7580993408473766;
  const double rate = call.real(1);
  const double scale = 1 / std::sqrt((kSaturation * kSaturation * rate + 1) * (1 - rate));
  const Value x = call.in(0);
  const Value noise = cast(keep, x.dtype());
  return x * (noise * scale) + (noise - 1 + rate) * (kSaturation * scale);
}

Lowering dropout(bool by_channel, Value (*math)(Call&, Value)) {
  return [=](Call& call) -> Traced {
    const bool partial = is_partial(call);
    if (!call.flag(2) || call.equals(1, 0) || call.observed().empty()) {
      supported_if(call.returns_self(call.tensor(0)),
                   "it copies its input without dropping anything");
      return call.same(call.tensor(0));
    }
    real_type(call);
    return call.out(partial ? math(call, kept(call, by_channel)) : call.in(0) * 0);
  };
}

Traced native_dropout(Call& call) {
  supported_if(is_partial(call) && (!call.has(2) || call.flag(2)), "it drops all elements or none");
  real_type(call);
  const Value keep = kept(call, /*by_channel=*/false);
  const TensorRef first = call.out(dropped_out(call, keep));
  return list_of(std::vector{first, call.out(keep)});
}

}  // namespace

void define_random(Table& table) {
  const auto like = [](Call& call) { return call.tensor(0)->sizes; };
  table.define("rand", [](Call& call) { return uniform(call, call.sizes(0), 0, 1); });
  table.define("rand_like", [=](Call& call) { return uniform(call, like(call), 0, 1); });
  table.update("uniform_",
               [=](Call& call) { return uniform(call, like(call), call.real(1), call.real(2)); });
  table.define("randn", [](Call& call) { return call.fresh(normal(call, call.sizes(0))); });
  table.define("randn_like", [=](Call& call) { return call.fresh(normal(call, like(call))); });
  table.update("normal_", [=](Call& call) { return scaled_normal(call, like(call), 1); });
  table.define("normal.Tensor_float",
               [=](Call& call) { return scaled_normal(call, like(call), 0); });
  table.define("normal.float_float",
               [](Call& call) { return scaled_normal(call, call.sizes(2), 0); });
  table.define("bernoulli", [](Call& call) { return bernoulli(call, 0); });
  table.update("bernoulli.p bernoulli_.float bernoulli_.Tensor",
               [](Call& call) { return bernoulli(call, 1); });
  table.define("native_dropout", native_dropout);
  table.define("multinomial", multinomial);
  table.random(
      "multinomial rand rand_like uniform_ randn randn_like normal_ normal.Tensor_float "
      "normal.float_float "
      "bernoulli bernoulli.p bernoulli_.float bernoulli_.Tensor native_dropout");

  table.define("dropout", dropout(false, dropped_out));
  table.define("feature_dropout", dropout(true, dropped_out));
  table.define("alpha_dropout", dropout(false, alpha_dropped_out));
  table.define("feature_alpha_dropout", dropout(true, alpha_dropped_out));
  constexpr auto kDropouts = "dropout feature_dropout alpha_dropout feature_alpha_dropout";
  table.complex(kDropouts);
  table.random(kDropouts, [](const auto& is_set) { return is_set(2); });  // `train`
}

}  // namespace jitfuse::aten
