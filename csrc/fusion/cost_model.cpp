#include "fusion/cost_model.h"

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/survey.h"

namespace jitfuse::fusion {

double CostModel::computing(double points, double instructions) const {
  constexpr double kHidden = 12;    // instructions that run while a point is loaded
  constexpr double kPerCycle = 96;  // of the 128 that a multiprocessor can issue
  return points * std::max(0.0, instructions - kHidden) /
         (device_.multiprocessors * kPerCycle * device_.cycles_per_us);
}

Size bytes_moved(const ir::Program& program) {
  const ir::Graph& graph = program.graph;
  std::vector<Size> elements(program.buffers.size());
  std::set<Id> tables;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (node.op == Op::Gather) {
      tables.insert(node.operands[0]);
    } else if (node.op == Op::Load && !tables.contains(id)) {
      elements[node.buffer()] = elements[node.buffer()] + product(node.shape);
    }
  }
  for (const ir::Store& store : program.stores) {
    elements[store.buffer] = elements[store.buffer] + product(graph[store.value].shape);
  }
  Size total;
  for (size_t at = 0; at < elements.size(); ++at) {
    total = total +
            minimum(elements[at], program.buffers[at].length) * bytes(program.buffers[at].dtype);
  }
  return total;
}

double instructions(const ir::Node& node) { return schedule::work_of(node); }

}  // namespace jitfuse::fusion
