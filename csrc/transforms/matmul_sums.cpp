#include "transforms/matmul_sums.h"

#include <algorithm>
#include <utility>

#include "ir/library.h"

namespace jitfuse::transforms {
namespace {

class SumMerger {
 public:
  SumMerger(const ir::Program& program, const Guards& guards)
      : program_(program),
        old_(program.graph),
        guards_(guards),
        uses_(old_.size()),
        copies_(old_.size()),
        inner_(old_.size()) {
    for (const ir::Store& store : program.stores) {
      ++uses_[store.value];
    }
    for (Id id = 0; id < old_.size(); ++id) {
      for (const Id operand : old_[id].operands) {
        ++uses_[operand];
        inner_[operand] = inner_[operand] || old_[id].op == Op::Add;
      }
    }
  }

  ir::Program run() {
    return transform(program_, [&](ir::Graph& graph, Id id, ir::Node node) {
      const bool is_root = node.op == Op::Add && !(inner_[id] && uses_[id] == 1);
      const auto merged = is_root ? merge(graph, id) : std::nullopt;
      return copies_[id] = merged ? merged->id : graph.add(std::move(node));
    });
  }

 private:
  /// The factors of `id`, if it is a matmul, perhaps transposed, that only its sum uses.
  std::optional<std::pair<Value, Value>> factors_of(ir::Graph& graph, Id id) const {
    bool swapped = false;
    for (; uses_[id] == 1 && !is_matmul(old_[id]); id = old_[id].operands[0]) {
      const ir::Node& node = old_[id];
      if (node.op == Op::Reindex && node.shape.size() == 2) {
        const std::vector<Size> axes = axes_of(node.shape);
        if (node.indices != std::vector{axes[1], axes[0]} ||
            old_[node.operands[0]].shape != Shape{node.shape[1], node.shape[0]}) {
          return std::nullopt;
        }
        swapped = !swapped;
      } else if (node.op != Op::Widen && node.op != Op::Narrow) {
        return std::nullopt;
      }
    }
    if (uses_[id] != 1 || old_[id].operands.size() != 2 || old_[id].shape.size() != 2) {
      return std::nullopt;
    }
    const Value a{&graph, copies_[old_[id].operands[0]]};
    const Value b{&graph, copies_[old_[id].operands[1]]};
    return swapped ? std::pair(b, transposed(a)) : std::pair(transposed(a), b);
  }

  std::optional<Value> merge(ir::Graph& graph, Id root) const {
    constexpr size_t kFewest = 3;  // copying the operands takes two launches
    const ir::Node& sum = old_[root];
    // Both factors have K as their first axis, so that the pieces are whole rows.
    std::vector<Value> lefts;
    std::vector<Value> rights;
    std::vector<Value> others;
    for (std::vector<Id> pending = sum.operands; !pending.empty();) {
      const Id id = pending.back();
      pending.pop_back();
      if (old_[id].op == Op::Add && uses_[id] == 1) {
        pending.insert(pending.end(), old_[id].operands.begin(), old_[id].operands.end());
      } else if (const auto factors = factors_of(graph, id);
                 factors && is_short(factors->first, sum)) {
        lefts.push_back(factors->first);
        rights.push_back(factors->second);
      } else {
        others.push_back({&graph, copies_[id]});
      }
    }
    if (lefts.size() < kFewest ||
        std::ranges::any_of(lefts, [&](Value each) { return each.dtype() != lefts[0].dtype(); })) {
      return std::nullopt;
    }
    graph.set_origin(origin_of(sum).loosened());
    Value total = widen(matmul(transposed(concat(lefts, 0)), concat(rights, 0)));
    for (const Value other : others) {
      total = total + other;
    }
    return total;
  }

  /// Whether the factors of a term of `sum` have no more elements than it has.
  bool is_short(Value left, const ir::Node& sum) const {
    return guards_.hint(left.shape()[0] * (sum.shape[0] + sum.shape[1])) <=
           guards_.hint(product(sum.shape));
  }

  const ir::Program& program_;
  const ir::Graph& old_;
  const Guards& guards_;
  std::vector<int> uses_;
  std::vector<Id> copies_;
  std::vector<bool> inner_;  ///< it is a term of a sum
};

}  // namespace

ir::Program merge_matmul_sums(const ir::Program& program, const Guards& guards) {
  return SumMerger(program, guards).run();
}

}  // namespace jitfuse::transforms
