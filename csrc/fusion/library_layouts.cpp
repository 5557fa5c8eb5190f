#include "fusion/library_layouts.h"

#include <algorithm>

#include "ir/recurrence.h"
#include "ir/simplify.h"
#include "support/device_properties.h"

namespace jitfuse::fusion {
namespace {

/// Where each element of the Reindex `view` is, if its operand is dense in `order`.
Size offset_through(const ir::Graph& graph, const ir::Node& view, const std::vector<int>& order) {
  const Shape& shape = graph[view.operands[0]].shape;
  return substitute(dot(axes_of(shape), dense_strides(shape, order)), view.indices);
}

/// The orders that a library can give a result in.
std::vector<std::vector<int>> orders_of(const ir::Node& result) {
  std::vector<std::vector<int>> orders{result.library->order};
  if (is_matmul(result) && result.operands.size() == 2) {
    std::vector<int>& swapped = orders.emplace_back(result.library->order);
    std::iter_swap(swapped.end() - 2, swapped.end() - 1);
  } else if (recurrence_of(result) != nullptr && result.shape.size() > 2) {
    std::vector<int>& batch_first = orders.emplace_back(result.library->order);
    std::swap(batch_first[0], batch_first[1]);
  }
  return orders;
}

/// As `stored_in` makes them.
bool is_copy(const ir::Node& node) { return node.op == Op::Assembly && node.operands.size() == 1; }

class Pinner {
 public:
  explicit Pinner(const ir::Program& program) : graph_(program.graph) {
    for (const ir::Store& store : program.stores) {
      if (!store.part) {
        stored_.emplace(store.value, store.order);
      }
    }
  }

  void pin_step(Id id) {
    const ir::Node& node = graph_[id];
    for (const Id operand : node.operands) {
      pin_operand(operand, node);
    }
    const std::vector<std::vector<int>> orders = orders_of(node);
    const auto stored = stored_.find(id);
    const bool suits = stored != stored_.end() && std::ranges::count(orders, stored->second) > 0;
    pins[id] = suits ? stored->second : orders[0];
  }

  Pins pins;

 private:
  std::vector<int> order_for(Id id, const ir::Node& step, bool is_operand) const {
    if (const auto pinned = pins.find(id); pinned != pins.end()) {
      return pinned->second;
    }
    // ATen would copy an operand of a convolution into the layout of its result.
    const bool follows =
        is_operand && std::holds_alternative<ir::Convolution>(step.library->routine.kind);
    if (const auto stored = stored_.find(id); stored != stored_.end()) {
      return stored->second;
    }
    return follows ? step.library->order : preferred_order(graph_[id]);
  }

  void pin_operand(Id id, const ir::Node& step) {
    const ir::Node& node = graph_[id];
    if (layout_of(node)) {
      return;
    }
    if (node.op == Op::Reindex && source_of(graph_, id) == node.operands[0] &&
        graph_[node.operands[0]].op != Op::Load) {
      std::vector<int> order = order_for(node.operands[0], step, false);
      const Size offset = offset_through(graph_, node, order);
      if (offset.weight() <= ir::kHeaviestIndex && ir::strided(offset, node.shape)) {
        pins[node.operands[0]] = std::move(order);
        return;
      }
    }
    pins[id] = order_for(id, step, true);
  }

  const ir::Graph& graph_;
  std::map<Id, std::vector<int>> stored_;
};

}  // namespace

ir::Program store_results_directly(ir::Program program) {
  const ir::Graph& graph = program.graph;
  for (ir::Store& store : program.stores) {
    const ir::Node& view = graph[store.value];
    if (store.part || view.op != Op::Reindex || graph[view.operands[0]].op != Op::Library ||
        product(view.shape) != product(graph[view.operands[0]].shape)) {
      continue;
    }
    for (const std::vector<int>& order : orders_of(graph[view.operands[0]])) {
      if (offset_through(graph, view, order) == offset_of(graph, store)) {
        store.value = view.operands[0];
        store.order = order;
        break;
      }
    }
  }
  return program;
}

ir::Program lay_out_factors(const ir::Program& program, const Guards& guards) {
  const ir::Graph& old = program.graph;
  std::map<Id, std::vector<int>> orders;
  for (Id id = 0; id < old.size(); ++id) {
    for (size_t side = 0; old[id].op == Op::Matmul && side < 2; ++side) {
      const ir::Node& view = old[old[id].operands[side]];
      if (view.op != Op::Reindex || old[view.operands[0]].op == Op::Library ||
          is_copy(old[view.operands[0]])) {
        continue;
      }
      const std::vector<Size> axes = axes_of(view.shape);
      const size_t k = axes.size() - 1 - side;
      std::vector<int> order = preferred_order(old[view.operands[0]]);
      const auto runs_along = [&](size_t axis) {
        const ir::Atom* variable = axes[axis].atom();
        return variable != nullptr &&
               guards.hint(view.shape[axis]) * bytes(view.dtype) % kWidestAccess == 0 &&
               !(offset_through(old, view, order) - axes[axis]).mentions(*variable);
      };
      if (runs_along(axes.size() - 1) || runs_along(axes.size() - 2) || axes[k].atom() == nullptr) {
        continue;
      }
      std::ranges::stable_partition(
          order, [&](int axis) { return !view.indices[axis].mentions(*axes[k].atom()); });
      if (runs_along(k)) {
        orders.emplace(view.operands[0], std::move(order));
      }
    }
  }
  return transform(program, [&](ir::Graph& graph, Id id, ir::Node node) {
    if (const auto found = orders.find(id); found != orders.end()) {
      ir::Origin origin = origin_of(node);
      origin.order = found->second;
      node.origin = std::make_shared<const ir::Origin>(std::move(origin));
    }
    return graph.add(std::move(node));
  });
}

Value stored_in(Value x, std::vector<int> order) {
  ir::Origin origin = origin_of((*x.graph)[x.id]).loosened();
  origin.order = std::move(order);
  return {x.graph, x.graph->add({.op = Op::Assembly,
                                 .dtype = x.dtype(),
                                 .shape = x.shape(),
                                 .operands = {x.id},
                                 .indices = axes_of(x.shape()),
                                 .origin = std::make_shared<const ir::Origin>(std::move(origin))})};
}

Pins pin_library_values(const ir::Program& program) {
  Pinner pinner(program);
  const std::vector<bool> live = live_nodes(program);
  for (Id id = 0; id < program.graph.size(); ++id) {
    if (live[id] && program.graph[id].op == Op::Library) {
      pinner.pin_step(id);
    }
  }
  return std::move(pinner.pins);
}

}  // namespace jitfuse::fusion
