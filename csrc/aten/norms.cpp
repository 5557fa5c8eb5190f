// Operators that scale a tensor by its own statistics: softmax, the norm layers, and similarities.

#include <limits>

#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/simplify.h"
#include "support/torch_release.h"

namespace jitfuse::aten {
namespace {

/// Weights may be more exact than the input, and are not rounded to its dtype.
Value computable(const Call& call, Value weight) {
  return cast(widen(weight), compute_type(call.dtype()));
}

/// `x * weight + bias`, where either may be None. `spread` gives them the shape of `x`.
Value affine(const Call& call, Value x, size_t weight_at,
             const std::function<Value(Value)>& spread) {
  const auto term = [&](size_t at) { return computable(call, spread(call.elements(at))); };
  if (!call.has(weight_at + 1)) {
    return call.has(weight_at) ? x * term(weight_at) : x;
  }
  const Value bias = term(weight_at + 1);
  return call.has(weight_at) ? multiply_add(x, term(weight_at), bias) : x + bias;
}

Value affine_by_channel(const Call& call, Value x, size_t weight_at) {
  return affine(call, x, weight_at, [&](Value each) { return along(each, 1, x.shape()); });
}

/// The last axes, which `normalized_shape` and the `weights` describe.
Axes normalized_axes(Call& call, std::initializer_list<size_t> weights) {
  const Shape& sizes = call.tensor(0)->sizes;
  const Shape wanted = call.sizes(1);
  Axes axes;
  for (const Size& size : wanted) {
    axes.push_back(static_cast<int>(sizes.size() - wanted.size() + axes.size()));
    call.guards().require_equal(sizes[axes.back()], size);
  }
  call.require_shape(weights, Shape(sizes.end() - std::ssize(wanted), sizes.end()));
  return axes;
}

/// The `native_` forms also give the mean and the inverse deviation, which pass no gradient.
Traced with_statistics(Call& call, Value result, Value x, const Axes& axes, Value epsilon,
                       const Shape& shape) {
  std::vector<TensorRef> results{call.fresh(result)};
  if (call.results() == 1) {
    return results[0];
  }
  supported_if(!results[0]->observed.empty(), "it is empty");
  for (const Value each : {mean(x, axes), rsqrt(variance(x, axes) + epsilon)}) {
    results.push_back(
        call.fresh(cast(detach(reshaped(each, shape)), call.observed().dtype.value()), shape));
  }
  return list_of(results);
}

Traced layer_norm(Call& call) {
  const Axes axes = normalized_axes(call, {2, 3});
  const Value x = standardize(input(call), axes, call.precise(4));
  const Value y = affine(call, x, 2, [&](Value each) { return broadcast(each, x.shape()); });
  Shape rows = x.shape();
  std::fill(rows.end() - std::ssize(axes), rows.end(), 1);
  // Eager's second derivative reaches all that it has saved but the bias.
  return with_statistics(call,
                         remembering(y, {call.elements(0), call.elements(call.has(2) ? 2 : 0)}),
                         input(call), axes, call.precise(4), rows);
}

Traced rms_norm(Call& call) {
  const Axes axes = normalized_axes(call, {2});
  const Value x = input(call);
  const double least = part_type(x.dtype()) == DType::F64 ? std::numeric_limits<double>::epsilon()
                                                          : std::numeric_limits<float>::epsilon();
  const Value epsilon = call.has(3) ? call.precise(3) : x.like(least);
  const Value y = x * broadcast(rsqrt(mean(x * x, axes) + epsilon), x.shape());
  return call.fresh(call.has(2) ? y * computable(call, broadcast(call.elements(2), x.shape())) : y);
}

/// The bias follows the weight, and epsilon both that and the groups.
Traced group_norm(Call& call, size_t groups_at, size_t weight_at) {
  const int64_t groups = call.integer(groups_at);
  const size_t bias_at = weight_at + 1;
  const Value epsilon = call.precise(std::max(groups_at, bias_at) + 1);
  const int64_t channels = call.guards().pin(call.tensor(0)->sizes[1]);
  const int64_t members = channels / groups;
  supported_if(members > 0, "the groups are empty");
  call.require_shape({weight_at, bias_at}, {channels});
  const Value x = cast(call.elements(0), call.dtype());

  Shape grouped = x.shape();
  grouped[1] = members;
  grouped.insert(grouped.begin() + 1, groups);
  std::vector<Size> at = axes_of(grouped);
  at[2] = at[1] * members + at[2];
  at.erase(at.begin() + 1);
  const Value by_group = widen(reindex(x, grouped, at));
  const Value y = standardize(by_group, axes_from(2, by_group), epsilon);

  at = axes_of(x.shape());
  at.insert(at.begin() + 1, quotient(at[1], members));
  at[2] = remainder(at[2], members);
  const Value result = affine_by_channel(call, reindex(y, x.shape(), at), weight_at);
  // From torch 2.16 on, a second derivative reaches the bias, with a slope of zero.
  const bool reaches_bias = torch_since(2, 16) && call.has(bias_at);
  return with_statistics(call,
                         reaches_bias ? remembering(result, {call.elements(bias_at)}) : result,
                         by_group, axes_from(2, by_group), epsilon, {grouped[0], groups});
}

Traced native_group_norm(Call& call) {
  const Shape& sizes = call.tensor(0)->sizes;
  call.guards().require_equal(call.size(3), sizes[0]);
  call.guards().require_equal(call.size(4), sizes[1]);
  call.guards().require_equal(call.size(5), product(std::span(sizes).subspan(2)));
  return group_norm(call, 6, 1);
}

/// Moves the running mean and variance towards those of `x` over `axes`, averaged over the batch.
void update_running_statistics(Call& call, Value x, const Axes& axes) {
  const Value samples = number_like(x, count(x, axes));
  const std::array statistics{mean(x, axes), variance(x, axes) * (samples / (samples - 1))};
  const Value momentum = call.precise(6);
  for (const size_t at : {3, 4}) {
    const Value old = call.elements(at);
    std::vector<Size> channel(x.shape().size());
    channel[1] = axes_of(old.shape())[0];
    const Value seen = reindex(mean(statistics[at - 3], {0}), old.shape(), channel);
    const Value moved = (1 - momentum) * computable(call, old) + momentum * seen;
    call.overwrite(call.tensor(at), cast(detach(moved), old.dtype()));
  }
}

/// Batch norm or instance norm, which differ in the axes that their own statistics span.
Traced channel_norm(Call& call, bool over_batch) {
  const Shape& sizes = call.tensor(0)->sizes;
  supported_if(sizes.size() >= 2, "the input has no channels");
  call.require_shape({1, 2, 3, 4}, {sizes[1]});
  const bool training = call.flag(5);
  if (call.on_gpu() && over_batch && sizes.size() > 2) {
    // cuDNN takes batches up to these sizes, and may lay out the result in another way.
    call.guards().less(training ? 880801 : 65535, sizes[0]);
  }
  const Value x = input(call);
  if (training) {
    Axes axes = axes_from(2, x);
    if (over_batch) {
      axes.insert(axes.begin(), 0);
    }
    if ((call.has(3) || call.has(4)) && !(over_batch && call.observed().empty())) {
      supported_if(call.has(3) && call.has(4) && !call.observed().empty(),
                   "it trains without running statistics, or on nothing");
      update_running_statistics(call, x, axes);
    }
    return call.fresh(affine_by_channel(call, standardize(x, axes, call.precise(7)), 1));
  }
  supported_if(call.has(3) && call.has(4), "it has no running statistics");
  const Value center = computable(call, along(call.elements(3), 1, x.shape()));
  const Value scale = rsqrt(computable(call, call.elements(4)) + call.precise(7));
  return call.fresh(affine_by_channel(call, (x - center) * along(scale, 1, x.shape()), 1));
}

Traced cosine_similarity(Call& call) {
  const Shape shape = call.shape();
  const Axes axes = call.axes(2, static_cast<int>(shape.size()));
  call.real(3);  // ATen refuses a negative one
  const auto direction = [&](size_t at) {
    const Value x = broadcast(call.in(at), shape);
    // Eager raises a short length without telling autograd.
    const Value length = vector_norm(x, axes, 2);
    const Value raised = with_gradient_of(max(length, call.in(3)), length);
    return x * broadcast(1 / raised, shape);
  };
  const Value first = direction(0);
  return reduced(call, sum(first * direction(1), axes), axes);
}

Traced pairwise_distance(Call& call) {
  supported_if(!call.shape().empty(), "the operands have no axes");
  const Axes last{static_cast<int>(call.shape().size()) - 1};
  // ATen subtracts in the inputs' own dtype, in which integers wrap.
  const DType given = call.promoted();
  const Value difference = call.in(0, given) - call.in(1, given);
  const DType dtype = ir::is_complex(given) ? given : compute_type(call.dtype());
  const Value gap = cast(difference, dtype) + call.in(3, dtype);
  return reduced(call, vector_norm(gap, last, call.real(2)), last);
}

/// Each slice along an axis gets its length from `g`. With an axis of -1, the whole does.
Traced weight_norm(Call& call) {
  const Value v = input(call);
  const int64_t kept = call.integer(2);
  Axes axes = axes_from(0, v);
  std::erase(axes, kept);
  const Value norm = vector_norm(v, axes, 2);
  supported_if(kept >= -1 && !call.observed().empty() &&
                   call.tensor(1)->observed.dtype == call.dtype() &&
                   std::ranges::equal(
                       call.tensor(1)->sizes, kept == -1 ? Shape() : norm.shape(),
                       [&](const Size& a, const Size& b) { return call.guards().equal(a, b); }),
               "its lengths are not one for each slice");
  return call.fresh(v *
                    broadcast(reshaped(widen(call.elements(1)), norm.shape()) / norm, v.shape()));
}

}  // namespace

void define_norms(Table& table) {
  table.define("softmax.int _softmax special_softmax",
               [](Call& call) { return call.fresh(softmax(input(call), chosen_axes(call, 1))); });
  table.define("log_softmax.int _log_softmax special_log_softmax", [](Call& call) {
    return call.fresh(log_softmax(input(call), chosen_axes(call, 1)));
  });
  table.define("layer_norm native_layer_norm", layer_norm);
  table.define("rms_norm", rms_norm);
  table.define("_weight_norm", weight_norm);
  table.define("group_norm", [](Call& call) { return group_norm(call, 1, 2); });
  table.define("native_group_norm", native_group_norm);
  table.define("cosine_similarity", cosine_similarity);
  table.define("pairwise_distance", pairwise_distance);

  table.define("batch_norm", [](Call& call) { return channel_norm(call, true); });
  table.define("instance_norm", [](Call& call) { return channel_norm(call, false); });
  table.complex(
      "softmax.int special_softmax log_softmax.int special_log_softmax pairwise_distance rms_norm");
  table.remembers("group_norm native_group_norm batch_norm instance_norm");
  table.hidden_writes("batch_norm instance_norm", {3, 4}, 5);
}

}  // namespace jitfuse::aten
