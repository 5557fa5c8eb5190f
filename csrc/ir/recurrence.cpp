#include "ir/recurrence.h"

#include "ir/precision.h"
#include "ir/simplify.h"

namespace jitfuse::ir {
namespace {

Id with_own_matmul(Graph& graph, Id /*old*/, Node node) {
  if (!is_matmul(node)) {
    return graph.add(std::move(node));
  }
  graph.set_origin(origin_of(node));
  const Value left = cast(widen({&graph, node.operands[0]}), node.dtype);
  Value total{&graph, graph.add({.op = Op::Matmul,
                                 .dtype = compute_type(node.dtype),
                                 .shape = node.shape,
                                 .operands = {left.id, node.operands[1]},
                                 .attribute = Rounding::None})};
  if (node.operands.size() > 2) {
    total = total + broadcast(widen({&graph, node.operands[2]}), node.shape);
  }
  return narrow(total, node.dtype).id;
}

void add_store(Program& program, Id value) {
  const Node& node = program.graph[value];
  program.stores.push_back(
      {value, static_cast<int>(program.buffers.size()), natural_order(node.shape.size())});
  program.buffers.push_back({node.dtype, product(node.shape)});
}

/// Takes the axis of time out of a layout, and gives its stride.
Size without_time(Layout& layout) {
  const Size stride = layout.strides[0];
  layout.strides.erase(layout.strides.begin());
  return stride;
}

}  // namespace

Value RecurrenceBuilder::take(Value operand, const Shape& shape, Recurrence::Role role) {
  operands_.push_back(operand);
  recurrence_.roles.push_back(role);
  step_.buffers.push_back({operand.dtype(), product(shape)});
  return load(graph(), static_cast<int>(operands_.size()) - 1, operand.dtype(), shape,
              dot(axes_of(shape), dense_strides(shape, natural_order(shape.size()))));
}

Value RecurrenceBuilder::item(Value sequence) {
  const Shape shape = sequence.shape();
  return take(sequence, {shape.begin() + 1, shape.end()}, Recurrence::Role::Sequence);
}

std::vector<Value> RecurrenceBuilder::finish(const Guards& guards) {
  for (const auto& [operand, next] : next_) {
    add_store(step_, next);
  }
  for (const auto& [value, of_every_step] : given_) {
    add_store(step_, value.id);
  }
  recurrence_.step = std::make_shared<const Program>(
      settle_precision(transform(specialize(step_, guards), with_own_matmul)));
  std::vector<Value> results;
  for (const auto& [value, of_every_step] : given_) {
    Shape shape = value.shape();
    shape.insert(shape.begin(), of_every_step ? 1 : 0, recurrence_.steps);
    results.push_back(library_result({{recurrence_}, natural_order(shape.size())},
                                     static_cast<int>(results.size()), operands_, shape,
                                     value.dtype()));
  }
  return results;
}

PlacedStep place_step(const Program& kernel) {
  const Node& call = kernel.graph[kernel.stores[0].value];
  const Recurrence& recurrence = *recurrence_of(call);
  const Program& step = *recurrence.step;
  PlacedStep placed{.states = recurrence.states()};
  Program& program = placed.program;
  Graph& graph = program.graph;
  const auto add_buffer = [&](const Buffer& buffer, int number, const Size& stride) {
    program.buffers.push_back(buffer);
    placed.buffers.push_back(number);
    placed.strides.push_back(stride);
    return static_cast<int>(program.buffers.size()) - 1;
  };

  std::vector<Value> operands;
  std::vector<int> homes;  // of the states
  for (size_t at = 0; at < call.operands.size(); ++at) {
    const Node& view = kernel.graph[call.operands[at]];
    Layout layout = strided(view.indices[0], view.shape).value();
    const bool moves = recurrence.roles[at] == Recurrence::Role::Sequence;
    const Shape shape(view.shape.begin() + (moves ? 1 : 0), view.shape.end());
    const int buffer =
        add_buffer(kernel.buffers[view.buffer()], view.buffer(), moves ? without_time(layout) : 0);
    operands.push_back(load(graph, buffer, view.dtype, shape,
                            layout.offset + dot(axes_of(shape), layout.strides)));
    const bool is_state = recurrence.roles[at] == Recurrence::Role::State;
    homes.push_back(is_state ? add_buffer(step.buffers[at], -1, 0) : -1);
    if (is_state) {
      // The step may have other names for its sizes than the kernel has by now.
      const Store& next = step.stores[program.stores.size()];
      const Value first = broadcast(operands.back(), step.graph[next.value].shape);
      program.stores.push_back({first.id, homes.back(), next.order});
    }
  }

  std::vector<Id> copies;
  for (Id id = 0; id < step.graph.size(); ++id) {
    Node node = step.graph[id];
    for (Id& operand : node.operands) {
      operand = copies[operand];
    }
    if (node.op == Op::Load && homes[node.buffer()] < 0) {
      const Shape shape = operands[node.buffer()].shape();
      copies.push_back(reindex(operands[node.buffer()], node.shape,
                               unravel(node.indices[0], shape, natural_order(shape.size())))
                           .id);
    } else {
      node.attribute = node.op == Op::Load ? BufferNumber(homes[node.buffer()]) : node.attribute;
      copies.push_back(graph.add(std::move(node)));
    }
  }

  for (int state = 0; state < placed.states; ++state) {
    const Store& next = step.stores[state];
    program.stores.push_back({copies[next.value], program.stores[state].buffer, next.order});
  }
  for (const Store& store : kernel.stores) {
    const Node& result = kernel.graph[store.value];
    const Store& own = step.stores[placed.states + result.result()];
    Layout layout = layout_of(kernel.graph, store);
    const Size stride = result.shape.size() > own.order.size() ? without_time(layout) : 0;
    program.stores.push_back({copies[own.value],
                              add_buffer(kernel.buffers[store.buffer], store.buffer, stride),
                              own.order, std::move(layout)});
  }
  return placed;
}

}  // namespace jitfuse::ir
