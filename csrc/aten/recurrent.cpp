// LSTM, GRU and plain recurrent cells. A layer is its cell written out for each step, unless the
// sequence is long. Then it is a recurrence, or else cuDNN's is a library step.

#include "aten/contraction.h"
#include "aten/elementary.h"
#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/recurrence.h"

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

Value resolved(Value x, const Guards& guards) { return broadcast(x, guards.resolve(x.shape())); }

Value item(Value x, int64_t at) { return drop(sliced(x, 0, at, 1), {0}); }

Value stacked(std::vector<Value> items, Guards& guards) {
  std::ranges::transform(items, items.begin(),
                         [&](Value each) { return insert_axis(resolved(each, guards), 0); });
  return joined(items, 0, items[0].dtype(), guards);
}

State next_state(const Cell& cell, Value of_input, State state, const Weights& weights,
                 Guards& guards) {
  const Value of_hidden = dense_layer(state[0], weights.hidden, weights.hidden_bias, guards);
  const Shape own = state.back().shape();
  supported_if(of_input.shape().size() == 2 && own.size() == 2, "it takes no batch of vectors");
  for (const Value sums : {of_input, of_hidden}) {
    supported_if(
        guards.equal(sums.shape()[0], own[0]) && guards.equal(sums.shape()[1], cell.gates * own[1]),
        "its operands broadcast");
  }
  const auto by_gate = [&](Value sums) {
    const Size width = guards.resolve(own[1]);
    std::vector<Value> gates;
    for (int at = 0; at < cell.gates; ++at) {
      gates.push_back(sliced(resolved(sums, guards), 1, at * width, width));
    }
    return gates;
  };
  std::ranges::transform(state, state.begin(), [&](Value each) { return resolved(each, guards); });
  state = cell.next(by_gate(of_input), by_gate(of_hidden), state);
  if (weights.projection.graph != nullptr) {
    state[0] = dense_layer(state[0], weights.projection, {}, guards);
  }
  return state;
}

/// Takes one layer in one direction through the `sums` of its inputs. It gives the stack of hidden
/// states, and leaves the last `state`.
using Walk = Value (*)(const Cell& cell, Value sums, State& state, const Weights& weights,
                       bool reversed, Guards& guards);

Value written_out(const Cell& cell, Value sums, State& state, const Weights& weights, bool reversed,
                  Guards& guards) {
  const int64_t steps = guards.pin(sums.shape()[0]);
  std::vector<Value> outputs(steps);
  for (int64_t turn = 0; turn < steps; ++turn) {
    const int64_t time = reversed ? steps - 1 - turn : turn;
    state = next_state(cell, item(sums, time), state, weights, guards);
    outputs[time] = state[0];
  }
  return stacked(outputs, guards);
}

Value as_recurrence(const Cell& cell, Value sums, State& state, const Weights& weights,
                    bool reversed, Guards& guards) {
  const DType dtype = weights.hidden.dtype();
  ir::RecurrenceBuilder loop(sums.shape()[0], reversed);
  const auto fixed = [&](Value x) { return x.graph != nullptr ? loop.fixed(x) : x; };
  State before;
  for (const Value first : state) {
    before.push_back(loop.state(narrow(first, dtype)));
  }
  State wide;
  std::ranges::transform(before, std::back_inserter(wide), ir::widen);
  const State after = next_state(cell, widen(loop.item(narrow(sums, dtype))), wide,
                                 {.hidden = fixed(weights.hidden),
                                  .hidden_bias = fixed(weights.hidden_bias),
                                  .projection = fixed(weights.projection)},
                                 guards);
  loop.give(narrow(after[0], dtype), /*of_every_step=*/true);
  for (size_t at = 0; at < state.size(); ++at) {
    loop.carry(before[at], narrow(after[at], dtype));
    loop.give(narrow(after[at], dtype), /*of_every_step=*/false);
  }
  const std::vector<Value> results = loop.finish(guards);
  std::ranges::transform(std::span(results).subspan(1), state.begin(), ir::widen);
  return widen(results[0]);
}

/// The options of a call for a whole sequence.
struct Network {
  const Cell* cell;
  bool has_biases;
  int64_t layers;
  int directions;
  bool batch_first;

  size_t states() const { return cell->gates == kLstm.gates ? 2 : 1; }

  /// Of all layers and directions, in ATen's order.
  std::vector<Weights> weights(std::span<const Value> all) const {
    const size_t count = layers * directions;
    const size_t each = all.size() / count;
    supported_if(each * count == all.size() && (each | 1) == (has_biases ? 5 : 3),
                 "it has an unusual number of weights");
    std::vector<Weights> found;
    for (size_t first = 0; first < all.size(); first += each) {
      const auto take = [&](bool has, size_t at) { return has ? all[first + at] : Value(); };
      found.push_back({take(true, 0), take(true, 1), take(has_biases, 2), take(has_biases, 3),
                       take(each % 2 == 1, each - 1)});
    }
    return found;
  }

  /// The `operands` are the input, the first states and the weights.
  std::vector<Value> run(std::span<const Value> operands, Walk walk, Guards& guards) const {
    const auto by_time = [&](Value x) { return batch_first ? permuted(x, {1, 0, 2}) : x; };
    const auto first = operands.subspan(1, states());
    const std::vector<Weights> all = weights(operands.subspan(1 + states()));
    for (const Value each : first) {
      supported_if(each.shape().size() == 3 && guards.equal(each.shape()[0], std::ssize(all)),
                   "its state has an unusual shape");
    }
    // The input's sums are taken in its own order, so that it is not copied.
    Value x = operands[0];
    std::vector<std::vector<Value>> last(states());
    for (int layer = 0; layer < std::ssize(all); layer += directions) {
      // With both sums first, the directions can run side by side.
      std::vector<Value> sides;
      for (const Weights& own : std::span(all).subspan(layer, directions)) {
        const Value sums = dense_layer(x, own.input, own.input_bias, guards);
        sides.push_back(layer == 0 ? by_time(sums) : sums);
      }
      for (int side = 0; side < directions; ++side) {
        State state;
        for (const Value each : first) {
          state.push_back(widen(item(each, layer + side)));
        }
        sides[side] = walk(*cell, sides[side], state, all[layer + side], side == 1, guards);
        for (size_t at = 0; at < state.size(); ++at) {
          last[at].push_back(state[at]);
        }
      }
      x = joined(sides, 2, sides[0].dtype(), guards);
    }
    std::vector<Value> values{by_time(x)};
    std::ranges::transform(last, std::back_inserter(values),
                           [&](const auto& items) { return stacked(items, guards); });
    return values;
  }
};

void require_floats(const Call& call) {
  for (const TensorRef& operand : call.operands()) {
    supported_if(!operand->observed.empty() && is_floating(call.dtype()),
                 "an operand is empty, or its dtype is not floating");
  }
}

Value operand_of(Call& call, const TensorRef& tensor) {
  return cast(call.elements(*tensor), call.dtype());
}

/// Argument 1, which is a tensor or a list of two.
std::vector<TensorRef> first_state(const Call& call, const Cell& cell) {
  return cell.gates == kLstm.gates ? call.tensors(1) : std::vector{call.tensor(1)};
}

Traced results_of(Call& call, const std::vector<Value>& values) {
  std::vector<TensorRef> results;
  std::ranges::transform(values, std::back_inserter(results),
                         [&](Value each) { return call.fresh(each); });
  return results.size() == 1 ? Traced(results[0]) : list_of(results);
}

Traced one_step(Call& call, const Cell& cell) {
  require_floats(call);
  const auto operand = [&](size_t at) {
    return call.has(at) ? operand_of(call, call.tensor(at)) : Value();
  };
  const Weights weights{operand(2), operand(3), operand(4), operand(5)};
  State state;
  for (const TensorRef& each : first_state(call, cell)) {
    state.push_back(widen(operand_of(call, each)));
  }
  const Value sums = dense_layer(operand(0), weights.input, weights.input_bias, call.guards());
  return results_of(call, next_state(cell, sums, state, weights, call.guards()));
}

/// cuDNN keeps weights on the chip too, for narrow layers and for one plain layer of halves. It
/// multiplies on tensor cores, which gain on us with the batch and the width.
bool is_faster_in_cudnn(const Network& network, Value state, Guards& guards) {
  constexpr int64_t kNarrow = 192;
  constexpr int64_t kLargeBatch = 256;
  constexpr int64_t kWide = 384;
  const int64_t batch = guards.hint(state.shape()[1]);
  const int64_t width = guards.hint(state.shape()[2]);
  if (width <= kNarrow) {
    return state.dtype() != DType::F64 && guards.less(kLargeBatch, state.shape()[1]);
  }
  return state.dtype() == DType::F16 && network.layers * network.directions == 1 && width > kWide &&
         width % 128 == 0 && batch % 8 == 0;
}

Traced by_library(Call& call, const Network& network) {
  supported_if(!call.observed().requires_grad, "it trains on a long sequence");
  for (const TensorRef& operand : call.operands()) {
    supported_if(operand->observed.dtype == call.dtype(), "its operands differ in dtype");
  }
  call.offer_recurrences([network](const std::vector<Value>& operands, Guards& guards) {
    std::vector<Value> results;
    if (is_faster_in_cudnn(network, operands[1], guards)) {
      return results;
    }
    try {
      for (const Value each : network.run(operands, as_recurrence, guards)) {
        results.push_back(narrow(each, operands[0].dtype()));
      }
    } catch (const Unsupported&) {
      results.clear();
    }
    return results;
  });
  // Later calls are not checked against the weights.
  for (const TensorRef& weight : call.tensors(2)) {
    std::ranges::for_each(weight->sizes, [&](const Size& size) { call.guards().pin(size); });
  }
  Shape shape = call.tensor(0)->sizes;
  call.guards().pin(shape[2]);
  shape[2] = call.observed().sizes[2];
  std::vector<Value> values{call.by_aten(0, shape)};
  for (const TensorRef& state : first_state(call, *network.cell)) {
    call.guards().pin(state->sizes[0]);
    call.guards().require_equal(state->sizes[1], shape[network.batch_first ? 0 : 1]);
    call.guards().pin(state->sizes[2]);
    values.push_back(call.by_aten(static_cast<int>(values.size()), state->sizes));
  }
  return results_of(call, values);
}

Traced whole_sequence(Call& call, const Cell& cell) {
  require_floats(call);
  supported_if(call.tensor(0)->rank() == 3 && (!call.flag(6) || call.equals(5, 0)),
               "it has dropout, or takes no batch of sequences");
  const Network network{&cell, call.flag(3), call.integer(4), call.flag(7) ? 2 : 1, call.flag(8)};
  const Size length = call.tensor(0)->sizes[network.batch_first ? 1 : 0];
  if (call.guards().less(kLongestWrittenOut, length)) {
    return by_library(call, network);
  }
  std::vector<Value> operands;
  for (const auto& group :
       {std::vector{call.tensor(0)}, first_state(call, cell), call.tensors(2)}) {
    std::ranges::transform(group, std::back_inserter(operands),
                           [&](const TensorRef& each) { return operand_of(call, each); });
  }
  return results_of(call, network.run(operands, written_out, call.guards()));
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
