// The loss functions of torch.nn.functional.

#include <numbers>

#include "aten/elementary.h"
#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// ATen's numbers for the argument `reduction`.
enum class Reduction : uint8_t { None, Mean, Sum };

Reduction reduction_of(const Call& call, size_t at) {
  const int64_t number = call.integer(at);
  supported_if(0 <= number && number <= 2, "the reduction is unknown");
  return static_cast<Reduction>(number);
}

Traced finish(Call& call, Value loss, Reduction reduction) {
  if (reduction == Reduction::None) {
    return call.fresh(loss);
  }
  const Axes all = axes_from(0, loss);
  return reduced(call, reduction == Reduction::Mean ? mean(loss, all) : sum(loss, all), all);
}

/// A loss whose `math` takes the first two arguments element by element.
Lowering pointwise(size_t reduction_at, Value (*math)(Call&, Value, Value)) {
  return [=](Call& call) {
    supported_if(is_floating(call.dtype()), "the dtype is not floating");
    const Value x = call.in(0);
    const Value loss = math(call, x, call.in(1));
    return finish(call, broadcast(loss, call.shape()), reduction_of(call, reduction_at));
  };
}

/// Where `error` is below `bound`. An infinite one elsewhere must not reach the gradient.
Value half_square(Value error, double bound) {
  const Value small = is_active(error) ? where(abs(error) < bound, error, 0) : error;
  return 0.5 * small * small;
}

Value smooth_l1(Call& call, Value x, Value target) {
  const double beta = call.real(3);
  const Value error = x - target;
  const Value gap = abs(error);
  return beta == 0 ? gap : where(gap < beta, half_square(error, beta) / beta, gap - 0.5 * beta);
}

Value huber(Call& call, Value x, Value target) {
  const double delta = call.real(3);
  const Value error = x - target;
  const Value gap = abs(error);
  return where(gap < delta, half_square(error, delta), delta * (gap - 0.5 * delta));
}

Value binary_cross_entropy(Call& call, Value x, Value target) {
  call.require_shape({1}, call.tensor(0)->sizes);
  constexpr int kLeastLog = -100;
  constexpr double kLeastVariance = 1e-12F;
  const Value valid = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1);
  const Value loss = with_gradient(
      asserted(valid, (target - 1) * max(log1p(-x), kLeastLog) - target * max(log(x), kLeastLog)),
      {x, target}, [](const ir::Pullback& p) {
        const Value x = p.inputs[0];
        return ir::Gradients{p.gradient * (x - p.inputs[1]) / max((1 - x) * x, kLeastVariance),
                             p.gradient * log((1 - x) / x)};
      });
  return call.has(2) ? loss * call.in(2) : loss;
}

Value binary_cross_entropy_with_logits(Call& call, Value x, Value target) {
  Value likelihood = log_sigmoid(x);
  if (call.has(3)) {
    likelihood = likelihood * ((call.in(3) - 1) * target + 1);
  }
  const Value loss = (1 - target) * x - likelihood;
  return call.has(2) ? loss * call.in(2) : loss;
}

Value kl_div(Call& call, Value x, Value target) {
  return call.flag(3) ? exp(target) * (target - x) : times_logarithm(target, target) - target * x;
}

Value poisson_nll(Call& call, Value x, Value target) {
  const Value loss = call.flag(2) ? exp(x) - target * x : x - target * log(x + call.precise(4));
  if (!call.flag(3)) {
    return loss;
  }
  const Value stirling = target * log(target) - target + 0.5 * log(2 * std::numbers::pi * target);
  return loss + where(target <= 1, 0, stirling);
}

/// The dtype in which ATen combines the first `count` arguments. Integers wrap in it, before a
/// float makes the result a float.
DType common_dtype(const Call& call, size_t count) {
  const DType first = call.elements(0).dtype();
  bool alike = true;
  bool has_complex = is_complex(first);
  for (size_t at = 1; at < count; ++at) {
    alike = alike && call.elements(at).dtype() == first;
    has_complex = has_complex || is_complex(call.elements(at).dtype());
  }
  supported_if(alike || (is_floating(first) && !has_complex), "the operands have a mix of dtypes");
  return alike ? first : call.dtype();
}

Traced margin_ranking(Call& call) {
  const DType dtype = common_dtype(call, 3);
  const Value first = call.in(0, dtype);
  const Value gap = first - call.in(1, dtype);
  const Value lead = cast(-call.in(2, dtype) * gap, compute_type(call.dtype()));
  return finish(call, clamped_below(lead + call.precise(3), 0), reduction_of(call, 4));
}

Traced l1(Call& call) {
  const Value x = call.in(0, call.promoted());
  const Value gap = abs(x - call.in(1, call.promoted()));
  supported_if(is_floating(gap.dtype()), "the dtype is not floating");
  return finish(call, gap, reduction_of(call, 2));
}

Traced triplet_margin(Call& call) {
  for (const size_t at : {0, 1, 2}) {
    supported_if(call.tensor(at)->rank() > 0 &&
                     call.guards().equal(call.tensor(at)->sizes.back(), call.shape().back()),
                 "the operands broadcast along their last axis");
  }
  const DType dtype = common_dtype(call, 3);
  const Axes last{call.tensor(0)->rank() - 1};
  const auto distance = [&](size_t from, size_t to) {
    const Value start = call.in(from, dtype);
    Value gap = start - call.in(to, dtype);
    gap = is_complex(dtype) ? gap : cast(gap, compute_type(call.dtype()));
    return vector_norm(gap + call.in(5, gap.dtype()), last, call.real(4));
  };
  call.real(3);  // ATen refuses a margin that is not positive
  const Value near = distance(0, 1);
  const Value far = distance(0, 2);
  const Value nearest = call.flag(6) ? min(far, distance(1, 2)) : far;
  return finish(call, drop(clamped_below(call.precise(3) + near - nearest, 0), last),
                reduction_of(call, 7));
}

Traced cosine_embedding(Call& call) {
  constexpr double kEpsilon = 1e-12;
  const int last = call.tensor(0)->rank() - 1;
  call.require_shape({1}, call.tensor(0)->sizes);
  const Shape& sizes = call.tensor(0)->sizes;
  call.require_shape({2}, Shape(sizes.begin(), sizes.end() - 1));
  const DType dtype = common_dtype(call, 2);
  const auto operand = [&](size_t at) {
    return widen(cast(broadcast(call.elements(at), call.guards().resolve(sizes)), dtype));
  };
  const auto inner = [&](size_t first, size_t second) {
    const Value a = operand(first);
    const Value products = a * operand(second);
    return cast(drop(total(products, {last}), {last}), compute_type(call.dtype()));
  };
  const Value first_square = inner(0, 0) + kEpsilon;
  const Value lengths = sqrt(first_square * (inner(1, 1) + kEpsilon));
  const Value cosine = inner(0, 1) / lengths;
  const Value target = widen(broadcast(call.elements(2), cosine.shape()));
  const Value apart = where(eq(target, -1), clamped_below(cosine - call.precise(3), 0), 0);
  const Value loss = where(eq(target, 1), 1 - cosine, apart);
  return finish(call, loss, reduction_of(call, 4));
}

Traced multi_margin(Call& call) {
  const Shape rows = at_least(2, call.tensor(0)->sizes);
  supported_if(!is_empty(rows), "the batch is empty");
  call.guards().require_equal(product(call.tensor(1)->sizes), rows[0]);
  call.require_shape({4}, {rows[1]});
  const Shape shape = call.guards().resolve(rows);
  const Value x = reshaped(input(call), shape);
  const Value label = reshaped(call.elements(1), {shape[0], 1});
  const Value excess = call.precise(3) - broadcast(gather(x, 1, label), shape) + x;
  const Value is_other =
      ne(index_value(call.graph(), shape, axes_of(shape)[1]), broadcast(label, shape));
  const Value each =
      where(is_other & (excess > 0), call.real(2) == 1 ? excess : excess * excess, 0);
  Value loss = mean(each, {1});
  if (call.has(4)) {
    loss = loss * gather(widen(along(call.elements(4), 1, shape)), 1, label);
  }
  const Reduction reduction = reduction_of(call, 5);
  const bool is_single = reduction == Reduction::None && call.observed().sizes.empty();
  return finish(call, drop(loss, is_single ? Axes{0, 1} : Axes{1}), reduction);
}

Value hinge_embedding(Call& call, Value x, Value target) {
  return where(ne(target, 1), clamped_below(call.precise(2) - x, 0), 0) +
         where(ne(target, -1), x, 0);
}

/// The scores of a classification, with the weight of each class if there are any.
struct Scores {
  Value x;
  int axis = 0;
  std::optional<Value> weights;

  Value weighted(Value each) const { return weights ? each * *weights : each; }
  Value classes() const { return number_like(x, x.shape()[axis]); }
};

/// A target holds a probability for each class, or else the number of one.
Scores scores_of(Call& call, bool has_probabilities) {
  Shape sizes = call.tensor(0)->sizes;
  const int axis = sizes.size() == 1 ? 0 : 1;
  supported_if(sizes[axis] != 0, "there are no classes");
  call.require_shape({2}, {sizes[axis]});
  if (!has_probabilities) {
    sizes.erase(sizes.begin() + axis);
  }
  call.require_shape({1}, sizes);
  Scores scores{input(call), axis};
  if (call.has(2)) {
    scores.weights = widen(cast(along(call.elements(2), axis, scores.x.shape()), call.dtype()));
  }
  return scores;
}

/// Each sample's class, in the shape of the scores with one class.
struct Labels {
  Value ignored;
  Value index;  ///< 0 where it is ignored
  Value weight;

  Labels(Call& call, const Scores& scores) {
    Shape samples = scores.x.shape();
    samples[scores.axis] = 1;
    const Value given =
        cast(broadcast(insert_axis(call.elements(1), scores.axis), samples), DType::I64);
    ignored = eq(given, number_like(given, call.size(4)));
    index = where(ignored, 0, given);
    weight = scores.weights ? gather(*scores.weights, scores.axis, index) : scores.x.like(1.0);
  }
};

Traced finish(Call& call, Value loss, const Scores& scores, const Labels& labels) {
  const Value counted = where(labels.ignored, 0, loss);
  const Reduction reduction = reduction_of(call, 3);
  if (reduction != Reduction::Mean) {
    return finish(call, drop(counted, {scores.axis}), reduction);
  }
  const Axes all = axes_from(0, counted);
  return reduced(call, sum(counted, all) / sum(where(labels.ignored, 0, labels.weight), all), all);
}

Traced nll_loss(Call& call) {
  const Scores scores = scores_of(call, false);
  const Labels labels(call, scores);
  return finish(call, -gather(scores.x, scores.axis, labels.index) * labels.weight, scores, labels);
}

Traced cross_entropy_of_labels(Call& call, double smoothing) {
  const Scores scores = scores_of(call, false);
  const Labels labels(call, scores);
  const Value x = scores.x;
  const Axes classes{scores.axis};
  // Only the label's score is looked up, so that the log-probabilities are never stored.
  const Value top = amax(detach(x), classes);
  const Value below = broadcast(top, x.shape()) - x;
  const Value log_total = log(sum(exp(x - broadcast(top, x.shape())), classes));
  Value loss = (top - gather(x, scores.axis, labels.index) + log_total) * labels.weight;
  if (smoothing > 0) {
    const Value all_weights = scores.weights ? sum(*scores.weights, classes) : scores.classes();
    const Value uniform = sum(scores.weighted(below), classes) + log_total * all_weights;
    loss = (1 - smoothing) * loss + uniform * (smoothing / scores.classes());
  }
  return finish(call, loss, scores, labels);
}

Traced cross_entropy_of_probabilities(Call& call, double smoothing) {
  call.guards().less(call.size(4), 0);  // ATen refuses a class to ignore
  const Scores scores = scores_of(call, true);
  Value target = widen(cast(broadcast(call.elements(1), scores.x.shape()), call.dtype()));
  if (smoothing > 0) {
    target = target * (1 - smoothing) + smoothing / scores.classes();
  }
  const Axes classes{scores.axis};
  const Value loss = -sum(scores.weighted(log_softmax(scores.x, classes) * target), classes);
  return finish(call, drop(loss, classes), reduction_of(call, 3));
}

Traced cross_entropy(Call& call) {
  const double smoothing = call.real(5);
  return is_floating(call.elements(1).dtype()) ? cross_entropy_of_probabilities(call, smoothing)
                                               : cross_entropy_of_labels(call, smoothing);
}

}  // namespace

void define_losses(Table& table) {
  table.define("l1_loss", l1);
  table.define("mse_loss", pointwise(2, [](Call&, Value x, Value y) { return (x - y) * (x - y); }));
  table.define("soft_margin_loss",
               pointwise(2, [](Call&, Value x, Value y) { return log1p(exp(-x * y)); }));
  table.define("smooth_l1_loss", pointwise(2, smooth_l1));
  table.define("huber_loss", pointwise(2, huber));
  table.define("binary_cross_entropy", pointwise(3, binary_cross_entropy));
  table.define("binary_cross_entropy_with_logits", pointwise(4, binary_cross_entropy_with_logits));
  table.define("kl_div", pointwise(2, kl_div));
  table.define("poisson_nll_loss", pointwise(5, poisson_nll));
  table.define("margin_ranking_loss", margin_ranking);
  table.define("triplet_margin_loss", triplet_margin);
  table.define("cosine_embedding_loss", cosine_embedding);
  table.define("multi_margin_loss", multi_margin);
  table.define("hinge_embedding_loss", pointwise(3, hinge_embedding));
  table.define("nll_loss nll_loss2d nll_loss_nd", nll_loss);
  table.define("cross_entropy_loss", cross_entropy);
  table.remembers("nll_loss nll_loss2d nll_loss_nd");
  table.complex("l1_loss triplet_margin_loss");
}

}  // namespace jitfuse::aten
