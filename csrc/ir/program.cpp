#include "ir/program.h"

#include "ir/simplify.h"

namespace jitfuse::ir {

std::vector<bool> live_nodes(const Program& program) {
  std::vector<bool> live(program.graph.size());
  for (const Store& store : program.stores) {
    live[store.value] = true;
  }
  for (Id id = program.graph.size() - 1; id >= 0; --id) {
    if (live[id]) {
      for (const Id operand : program.graph[id].operands) {
        live[operand] = true;
      }
    }
  }
  return live;
}

Program transform(const Program& program, const std::function<Id(Graph&, Id, Node)>& copy) {
  Program result{{}, program.buffers, program.stores};
  const std::vector<bool> live = live_nodes(program);
  std::vector<Id> copies(live.size());
  for (Id id = 0; id < program.graph.size(); ++id) {
    if (live[id]) {
      Node node = program.graph[id];
      for (Id& operand : node.operands) {
        operand = copies[operand];
      }
      copies[id] = copy(result.graph, id, std::move(node));
    }
  }
  for (Store& store : result.stores) {
    store.value = copies[store.value];
  }
  return result;
}

Program specialize(const Program& program, const Guards& guards) {
  Program result = transform(program, [&](Graph& graph, Id /*old*/, Node node) {
    node.shape = guards.resolve(node.shape);
    for (Size& index : node.indices) {
      index = recombine(guards.resolve(index));
    }
    return graph.add(std::move(node));
  });
  for (Buffer& buffer : result.buffers) {
    buffer.length = guards.resolve(buffer.length);
  }
  return result;
}

}  // namespace jitfuse::ir
