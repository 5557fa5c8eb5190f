// LSTM, GRU and plain recurrent cells. A layer is its cell written out for each step, unless the
// sequence is long, where cuDNN's is a library step.

#include "aten/contraction.h"
#include "aten/elementary.h"
#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// Each length is a plan, and each step takes a launch or two.
constexpr int64_t kLongestWrittenOut = 8;

/// The hidden state, and for an LSTM that of its cell too.
using State = std::vector<Value>;

struct Cell {
  int gates;
  /// From all gates' sums of the input and of the hidden state, and from the state.
  State (*next)(const std::vector<Value>& input, const std::vector<Value>& hidden,
                const State& old);
};

constexpr Cell kLstm{4, [](const auto& x, const auto& h, const State& old) {
                       const auto gate = [&](int at) { return x[at] + h[at]; };
                       const Value kept = sigmoid(gate(1)) * old[1];
                       const Value cell = kept + sigmoid(gate(0)) * tanh(gate(2));
                       return State{sigmoid(gate(3)) * tanh(cell), cell};
                     }};
constexpr Cell kGru{3, [](const auto& x, const auto& h, const State& old) {
                      const Value candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
                      return State{candidate + sigmoid(x[1] + h[1]) * (old[0] - candidate)};
                    }};
constexpr Cell kTanh{
    1, [](const auto& x, const auto& h, const State& /*old*/) { return State{tanh(x[0] + h[0])}; }};
constexpr Cell kRelu{
    1, [](const auto& x, const auto& h, const State& /*old*/) { return State{relu(x[0] + h[0])}; }};

/// One layer in one direction. What it lacks is `Value()`.
struct Weights {
  Value input;
  Value hidden;
  Value input_bias;
  Value hidden_bias;
  Value projection;
};

class Recurrence {
 public:
  Recurrence(Call& call, const Cell& cell) : call_(call), cell_(cell) {
    for (const TensorRef& operand : call.operands()) {
      supported_if(!operand->observed.empty() && is_floating(call.dtype()),
                   "an operand is empty, or its dtype is not floating");
    }
  }

  Value operand(const Tensor& tensor) const { return cast(call_.elements(tensor), call_.dtype()); }
  Value operand(size_t at) const { return call_.has(at) ? operand(*call_.tensor(at)) : Value(); }
  /// Argument 1, which is a tensor or a list of two.
  std::vector<TensorRef> first_state() const {
    return cell_.gates == kLstm.gates ? call_.tensors(1) : std::vector{call_.tensor(1)};
  }

  Value input_sums(Value x, const Weights& weights) const {
    return dense_layer(x, weights.input, weights.input_bias, guards_);
  }

  State step(Value of_input, State state, const Weights& weights) const {
    const Value of_hidden = dense_layer(state[0], weights.hidden, weights.hidden_bias, guards_);
    const Shape own = state.back().shape();
    supported_if(of_input.shape().size() == 2 && own.size() == 2, "it takes no batch of vectors");
    for (const Value sums : {of_input, of_hidden}) {
      supported_if(guards_.equal(sums.shape()[0], own[0]) &&
                       guards_.equal(sums.shape()[1], cell_.gates * own[1]),
                   "its operands broadcast");
    }
    const auto by_gate = [&](Value sums) {
      const Size width = guards_.resolve(own[1]);
      std::vector<Value> gates;
      for (int at = 0; at < cell_.gates; ++at) {
        gates.push_back(sliced(resolved(sums), 1, at * width, width));
      }
      return gates;
    };
    std::ranges::transform(state, state.begin(), [&](Value each) { return resolved(each); });
    state = cell_.next(by_gate(of_input), by_gate(of_hidden), state);
    if (weights.projection.graph != nullptr) {
      state[0] = dense_layer(state[0], weights.projection, {}, guards_);
    }
    return state;
  }

  /// Of all layers and directions, in ATen's order.
  std::vector<Weights> layers() const {
    const std::vector<TensorRef> all = call_.tensors(2);
    const size_t count = call_.integer(4) * (call_.flag(7) ? 2 : 1);
    const size_t each = all.size() / count;
    const bool has_biases = call_.flag(3);
    supported_if(each * count == all.size() && (each | 1) == (has_biases ? 5 : 3),
                 "it has an unusual number of weights");
    std::vector<Weights> layers;
    for (size_t first = 0; first < all.size(); first += each) {
      const auto take = [&](bool has, size_t at) {
        return has ? operand(*all[first + at]) : Value();
      };
      layers.push_back({take(true, 0), take(true, 1), take(has_biases, 2), take(has_biases, 3),
                        take(each % 2 == 1, each - 1)});
    }
    return layers;
  }

  Value resolved(Value x) const { return broadcast(x, guards_.resolve(x.shape())); }
  static Value item(Value x, int64_t at) { return drop(sliced(x, 0, at, 1), {0}); }
  Value stacked(std::vector<Value> items) const {
    std::ranges::transform(items, items.begin(),
                           [&](Value each) { return insert_axis(resolved(each), 0); });
    return joined(items, 0, items[0].dtype(), guards_);
  }

 private:
  Call& call_;
  const Cell& cell_;
  Guards& guards_ = call_.guards();
};

Traced results_of(Call& call, const std::vector<Value>& values) {
  std::vector<TensorRef> results;
  std::ranges::transform(values, std::back_inserter(results),
                         [&](Value each) { return call.fresh(each); });
  return results.size() == 1 ? Traced(results[0]) : list_of(results);
}

Traced one_step(Call& call, const Cell& cell) {
  const Recurrence own(call, cell);
  const Weights weights{own.operand(2), own.operand(3), own.operand(4), own.operand(5)};
  State state;
  for (const TensorRef& each : own.first_state()) {
    state.push_back(widen(own.operand(*each)));
  }
  return results_of(call, own.step(own.input_sums(own.operand(0), weights), state, weights));
}

Traced by_library(Call& call, const Recurrence& own) {
  supported_if(!call.observed().requires_grad, "it trains on a long sequence");
  for (const TensorRef& operand : call.operands()) {
    supported_if(operand->observed.dtype == call.dtype(), "its operands differ in dtype");
  }
  // Later calls are not checked against the weights.
  for (const TensorRef& weight : call.tensors(2)) {
    std::ranges::for_each(weight->sizes, [&](const Size& size) { call.guards().pin(size); });
  }
  Shape shape = call.tensor(0)->sizes;
  call.guards().pin(shape[2]);
  shape[2] = call.observed().sizes[2];
  std::vector<Value> values{call.by_aten(0, shape)};
  for (const TensorRef& state : own.first_state()) {
    call.guards().pin(state->sizes[0]);
    call.guards().require_equal(state->sizes[1], shape[call.flag(8) ? 0 : 1]);
    call.guards().pin(state->sizes[2]);
    values.push_back(call.by_aten(static_cast<int>(values.size()), state->sizes));
  }
  return results_of(call, values);
}

Traced whole_sequence(Call& call, const Cell& cell) {
  const Recurrence own(call, cell);
  supported_if(call.tensor(0)->rank() == 3 && (!call.flag(6) || call.equals(5, 0)),
               "it has dropout, or takes no batch of sequences");
  const auto by_time = [&](Value x) { return call.flag(8) ? permuted(x, {1, 0, 2}) : x; };
  const Size length = call.tensor(0)->sizes[call.flag(8) ? 1 : 0];
  if (call.guards().less(kLongestWrittenOut, length)) {
    return by_library(call, own);
  }
  const int64_t steps = call.guards().pin(length);
  const std::vector<Weights> layers = own.layers();
  const std::vector<TensorRef> first = own.first_state();
  for (const TensorRef& each : first) {
    supported_if(each->rank() == 3 && call.guards().equal(each->sizes[0], std::ssize(layers)),
                 "its state has an unusual shape");
  }
  const int directions = call.flag(7) ? 2 : 1;
  Value x = by_time(own.operand(0));
  std::vector<std::vector<Value>> last(first.size());
  std::vector<Value> sides;
  for (int layer = 0; layer < std::ssize(layers); ++layer) {
    State state;
    for (const TensorRef& each : first) {
      state.push_back(Recurrence::item(widen(own.operand(*each)), layer));
    }
    const Value sums = own.input_sums(x, layers[layer]);
    std::vector<Value> outputs(steps);
    for (int64_t turn = 0; turn < steps; ++turn) {
      const int64_t time = layer % directions == 0 ? turn : steps - 1 - turn;
      state = own.step(Recurrence::item(sums, time), state, layers[layer]);
      outputs[time] = state[0];
    }
    for (size_t at = 0; at < state.size(); ++at) {
      last[at].push_back(state[at]);
    }
    sides.push_back(own.stacked(outputs));
    if (std::ssize(sides) == directions) {
      x = joined(sides, 2, sides[0].dtype(), call.guards());
      sides.clear();
    }
  }
  std::vector<Value> values{by_time(x)};
  std::ranges::transform(last, std::back_inserter(values),
                         [&](const auto& items) { return own.stacked(items); });
  return results_of(call, values);
}

}  // namespace

void define_recurrent(Table& table) {
  for (const auto& [name, cell] : std::map<std::string, const Cell*>{
           {"lstm", &kLstm}, {"gru", &kGru}, {"rnn_tanh", &kTanh}, {"rnn_relu", &kRelu}}) {
    table.define(name + "_cell", [cell](Call& call) { return one_step(call, *cell); });
    table.define(name + ".input", [cell](Call& call) { return whole_sequence(call, *cell); });
    table.effect(name + ".input", [](const auto& is_set) { return is_set(5) && is_set(6); });
  }
}

}  // namespace jitfuse::aten
