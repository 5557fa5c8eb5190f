#include "transforms/sorted_scatters.h"

#include <map>

#include "ir/indexing.h"

namespace jitfuse::transforms {
namespace {

/// Whether it adds row by row: `target[index, :] += source`.
bool adds_rows(const ir::Node& put) {
  return put.op == Op::PutSum && put.shape.size() == 2 && put.indices.size() == 2 &&
         put.indexed_axes() == 1 && put.indices[1] == axes_of(put.shape)[1];
}

/// The positions of `index`, with those of equal values next to each other.
Value order_of(Value index, const Size& values) {
  ir::Graph& graph = *index.graph;
  const Shape shape = index.shape();
  const Value ones = broadcast(constant(graph, int64_t{1}, DType::I32), shape);
  const Value counts = scatter(Op::PutSum, zeros(graph, {values}, DType::I32), {index}, ones);
  ir::Node taken = graph[gather(cumsum(counts, 0), {index}).id];
  taken.constant = ir::kCountsDown;
  const Value places = cast(Value{&graph, graph.add(std::move(taken))}, DType::I64);
  return scatter(Op::Put, zeros(graph, shape, DType::I64), {places},
                 index_value(graph, shape, axes_of(shape)[0]));
}

}  // namespace

ir::Program sort_scatters(const ir::Program& program, Guards& guards) {
  constexpr int kFewestComponents = 8;  // whose loads hide the wait for the order and the index
  constexpr int64_t kFewestRepeats = 8;
  constexpr int64_t kFewestAdditions = 1 << 20;  // of four bytes; the sort takes as long
  constexpr int64_t kMostUpdates = 1 << 30;
  const std::vector<bool> live = live_nodes(program);
  std::map<Id, int> components;  // by their index
  for (Id id = 0; id < program.graph.size(); ++id) {
    if (live[id] && adds_rows(program.graph[id])) {
      ++components[program.graph[id].operands[1]];
    }
  }
  return transform(program, [&](ir::Graph& graph, Id old, ir::Node node) {
    const int count = adds_rows(node) ? components[program.graph[old].operands[1]] : 0;
    if (count >= kFewestComponents && node.indices[0] != 1 &&
        guards.hint(node.shape[0]) >= kFewestRepeats * guards.hint(node.indices[0]) &&
        guards.hint(product(node.shape)) * count >= kFewestAdditions &&
        guards.less(node.shape[0], kMostUpdates)) {
      graph.set_origin(origin_of(node).loosened());
      const Shape rows{node.shape[0]};
      const Value index = reindex({&graph, node.operands[1]}, rows, {axes_of(rows)[0], 0});
      const Value order = order_of(index, node.indices[0]);
      node.operands.push_back(reindex(order, node.shape, {axes_of(node.shape)[0]}).id);
    }
    return graph.add(std::move(node));
  });
}

}  // namespace jitfuse::transforms
