// Attention is written out as matmuls and a softmax when it decodes, and where PyTorch has no fused
// kernel for it. Otherwise it is a library step.

#include <algorithm>
#include <cmath>
#include <utility>

#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/library.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// Query, key, value and perhaps a mask.
using Operands = std::vector<Value>;

Axes last_axis(Value x) { return {static_cast<int>(x.shape().size()) - 1}; }

Value scores(const Operands& in, bool causal, double scale) {
  Value all = matmul(widen(in[0]), transposed(widen(in[1]))) * scale;
  const Shape shape = all.shape();
  if (causal) {
    const auto position = [&](size_t back) {
      return index_value(*all.graph, shape, axes_of(shape)[shape.size() - back]);
    };
    all = all + where(position(1) > position(2), all.like(-HUGE_VAL), 0);
  }
  if (in.size() > 3) {
    all = all + broadcast(in[3].dtype() == DType::Bool ? where(in[3], 0, all.like(-HUGE_VAL))
                                                       : cast(in[3], all.dtype()),
                          shape);
  }
  return all;
}

/// A row that is all masked gives zeros.
Value written_out(const Operands& in, bool causal, double scale) {
  const Value all = scores(in, causal, scale);
  const Value hidden = broadcast(eq(amax(detach(all), last_axis(all)), -HUGE_VAL), all.shape());
  return matmul(where(hidden, 0, softmax(where(hidden, 0, all), last_axis(all))), widen(in[2]));
}

/// Only a second derivative computes this. Every value in it depends on the operands, because
/// forward would save one that does not.
Gradients backward_written_out(Value g, const Operands& in, Value sums, bool causal, double scale) {
  const Value all = scores(in, causal, scale);
  const auto of_row = [&](Value x) { return broadcast(sum(x, last_axis(all)), all.shape()); };
  const Value raised = exp(all - broadcast(insert_axis(sums, 3), all.shape()));
  const Value weights = raised / of_row(raised);
  const Value of_weights = matmul(g, transposed(widen(in[2])));
  const Value of_scores = weights * (of_weights - of_row(weights * of_weights)) * scale;
  return {matmul(of_scores, widen(in[1])), matmul(transposed(of_scores), widen(in[0])),
          matmul(transposed(weights), g)};
}

Operands detached(Operands values) {
  std::ranges::transform(values, values.begin(), ir::detach);
  return values;
}

/// `orders` are those of query, key and value, which their gradients usually have too.
ir::Rule backward_rule(const ir::Attention& attention, double scale,
                       std::vector<std::vector<int>> orders) {
  return [=, orders = std::move(orders)](const ir::Pullback& p) {
    const Operands in(p.inputs.begin(), p.inputs.end() - 1);
    Operands all{narrow(p.gradient, p.result.dtype()), p.result, p.inputs.back()};
    all.insert(all.end(), in.begin(), in.end());
    all = detached(all);
    Gradients found =
        backward_written_out(p.gradient, in, p.inputs.back(), attention.causal, scale);
    for (int at = 0; at < 3; ++at) {
      const Value fast =
          library_result({{attention, true}, orders[at]}, at, all, in[at].shape(), in[at].dtype());
      found[at] = with_gradient_of(widen(fast), found[at]);
    }
    return found;
  };
}

/// Keys or values with a head for each of the query's.
Value repeat_heads(Value x, const Size& heads) {
  Shape shape = x.shape();
  const size_t axis = shape.size() - 3;
  const Size group = quotient(heads, std::exchange(shape[axis], heads));
  std::vector<Size> at = axes_of(shape);
  at[axis] = quotient(at[axis], group);
  return reindex(x, shape, at);
}

/// Guards how the shapes belong together. Operands that broadcast each other are left to ATen.
void guard_shapes(Call& call, bool grouped) {
  Guards& guards = call.guards();
  const Shape& q = call.tensor(0)->sizes;
  const Shape& k = call.tensor(1)->sizes;
  const Shape& v = call.tensor(2)->sizes;
  const size_t rank = q.size();
  supported_if(rank >= (grouped ? 3 : 2) && k.size() == rank && v.size() == rank && !is_empty(q) &&
                   !is_empty(k) && !is_empty(v),
               "an operand is empty, or the operands differ in rank");
  for (size_t axis = 0; axis < rank; ++axis) {
    if (grouped && axis == rank - 3) {
      supported_if(guards.pin(q[axis]) % guards.pin(k[axis]) == 0, "the heads do not divide");
    } else if (axis != rank - 2) {
      supported_if(guards.equal(q[axis], k[axis]), "query and key broadcast");
    }
    supported_if(axis == rank - 1 || guards.equal(k[axis], v[axis]), "key and value broadcast");
  }
  guards.pin(q.back());
  guards.pin(v.back());
  if (call.has(3)) {
    const Shape& mask = call.tensor(3)->sizes;
    supported_if(mask.size() <= rank, "the mask has too many axes");
    for (size_t back = 1; back <= mask.size(); ++back) {
      const Size& size = mask[mask.size() - back];
      supported_if(size == 1 || guards.equal(size, back == 1 ? k[rank - 2] : q[rank - back]),
                   "the mask does not broadcast to the scores");
    }
  }
}

/// With one query the matmuls are sums, which read each key and value once for each head. That
/// takes less time than a library step would cost the host, unless there are very many.
bool decodes(const Operands& in, Guards& guards) {
  constexpr int64_t kMostBytes = 32 << 20;
  const Shape q = in[0].shape();
  const Size each_key = q[0] * q[1] * (q[3] + in[2].shape()[3]) * bytes(in[0].dtype());
  return q[2] == 1 && !guards.less(kMostBytes, each_key * in[1].shape()[2]);
}

Traced attention(Call& call) {
  constexpr int64_t kHeadAlignment = 8;
  supported_if(call.equals(4, 0),
               "it has dropout, which only the library could draw again in backward");
  ir::Attention settings{call.flag(5), call.has(6) ? std::optional(call.real(6)) : std::nullopt,
                         call.flag(7)};
  guard_shapes(call, settings.grouped);
  Operands in;
  for (size_t at = 0; at < 3; ++at) {
    in.push_back(cast(call.elements(at), call.dtype()));
  }
  Shape shape = in[0].shape();
  const int64_t width = std::exchange(shape.back(), in[2].shape().back()).constant_term();
  const double scale = settings.scale.value_or(1 / std::sqrt(width));
  if (call.has(3)) {
    const Value mask = call.elements(3);
    Shape full = mask.shape();
    full.insert(full.begin(), shape.size() - full.size(), 1);
    in.push_back(broadcast(is_floating(mask.dtype()) ? cast(mask, call.dtype()) : mask, full));
    supported_if(!is_floating(mask.dtype()) || mask.dtype() == call.elements(0).dtype(),
                 "the mask has another dtype");
  }
  const bool trains = std::ranges::any_of(in, ir::is_active);
  const bool is_step = shape.size() == 4 && call.dtype() != DType::F64 &&
                       !(in.size() > 3 && is_active(in[3])) &&
                       (trains || !decodes(in, call.guards()));
  if (settings.grouped && (trains || !is_step)) {
    settings.grouped = false;
    in[1] = repeat_heads(in[1], shape[shape.size() - 3]);
    in[2] = repeat_heads(in[2], shape[shape.size() - 3]);
  }
  if (!is_step) {
    return call.fresh(written_out(in, settings.causal, scale));
  }
  if (trains) {
    settings.backends = std::make_shared<ir::AttentionBackends>();
  }
  const Value result =
      library_result({{settings}, call.observed().order()}, 0, detached(in), shape, call.dtype());
  if (!trains) {
    return call.fresh(result);
  }
  supported_if(width % kHeadAlignment == 0 && shape.back().constant_term() % kHeadAlignment == 0,
               "it trains with a head width that is no multiple of 8");
  in.push_back(library_result({{settings}, {0, 1, 2}}, 1, detached(in),
                              {shape[0], shape[1], shape[2]}, DType::F32));
  return call.fresh(with_gradient(
      result, in,
      backward_rule(settings, scale,
                    {call.tensor(0)->observed.order(), call.tensor(1)->observed.order(),
                     call.tensor(2)->observed.order()})));
}

}  // namespace

void define_attention(Table& table) {
  table.define("scaled_dot_product_attention", attention);
  table.random("scaled_dot_product_attention");
}

}  // namespace jitfuse::aten
