#include "fusion/vector_norms.h"

#include <algorithm>
#include <map>

#include "ir/simplify.h"
#include "schedule/domain.h"
#include "schedule/reach.h"

namespace jitfuse::fusion {
namespace {

class Repeater {
 public:
  Repeater(ir::Graph& graph, const Shape& shape) : graph_(graph), shape_(shape) {}

  Value at(const schedule::Visit& visit) {
    if (!has_norm(visit.node, 0)) {
      const Value plain{&graph_, visit.node};
      return plain.shape().empty() ? plain : reindex(plain, shape_, visit.coordinates);
    }
    if (const auto found = made_.find(visit); found != made_.end()) {
      return found->second;
    }
    ir::Node node = graph_[visit.node];
    if (reduces(node.op)) {
      const Shape from = graph_[node.operands[0]].shape;
      const Value terms = at({node.operands[0], unravel(axes_of(shape_).back(), from,
                                                        ir::natural_order(from.size()))});
      node.shape = shape_;
      node.shape.back() = 1;
      node.operands = {terms.id};
      return made_[visit] = broadcast({&graph_, graph_.add(std::move(node))}, shape_);
    }
    const std::vector<schedule::Visit> operands = schedule::operands_of(graph_, visit);
    if (node.op == Op::Reindex) {
      return at(operands[0]);
    }
    node.shape = shape_;
    std::ranges::transform(operands, node.operands.begin(),
                           [&](auto& each) { return at(each).id; });
    return made_[visit] = {&graph_, graph_.add(std::move(node))};
  }

 private:
  bool has_norm(Id id, int depth) {
    constexpr int kDeepest = 24;  // nodes from a norm to its use
    const ir::Node& node = graph_[id];
    if (reduces(node.op)) {
      return product(node.shape) == 1 && product(graph_[node.operands[0]].shape) == shape_.back();
    }
    if (depth == kDeepest || info(node.op).operands <= 0 || schedule::is_collective(node) ||
        node.op == Op::Scatter) {
      return false;
    }
    if (const auto found = known_.find(id); found != known_.end()) {
      return found->second;
    }
    return known_[id] = std::ranges::any_of(
               node.operands, [&](Id operand) { return has_norm(operand, depth + 1); });
  }

  ir::Graph& graph_;
  const Shape& shape_;
  std::map<Id, bool> known_;
  std::map<schedule::Visit, Value> made_;
};

}  // namespace

Value repeat_with_norm(Value vector, const Shape& shape, const std::vector<Size>& coordinates) {
  return Repeater(*vector.graph, shape).at({vector.id, coordinates});
}

}  // namespace jitfuse::fusion
