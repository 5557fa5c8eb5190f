#include "autodiff/functions.h"

#include <algorithm>
#include <unordered_set>

namespace jitfuse::autodiff {
namespace {

class Grouping {
 public:
  Grouping(const ir::Graph& marked, const std::vector<Output>& outputs,
           const std::vector<Id>& outside)
      : graph_(marked), outside_(outside.begin(), outside.end()) {
    for (const Output& output : outputs) {
      outputs_.push_back(output.value);
      described_[output.value] = output;
      if (output.visible) {
        visible_.insert(output.value);
      }
    }
  }

  std::vector<Function> run() {
    std::vector<Function> functions;
    for (const auto& [level, outputs] : by_level()) {
      for (Function& function : group(outputs)) {
        functions.push_back(completed(std::move(function)));
      }
    }
    return functions;
  }

 private:
  bool is_end(Id id) const {
    return outside_.contains(id) || graph_[id].has(ir::MarkKind::Variable);
  }
  bool is_inner(Id id) const {
    return graph_.is_active(id) && !is_end(id) && !visible_.contains(id);
  }

  /// An output's level is how many visible ones its gradient can pass on its way. Outputs of one
  /// level do not depend on each other.
  std::map<int, std::vector<Id>> by_level() const {
    std::unordered_map<Id, int> levels;
    const auto follow = [&](Id id) {
      return graph_.is_active(id) && !is_end(id) ? inputs_of(graph_[id]) : std::span<const Id>();
    };
    for (const Id id : reach(outputs_, follow)) {
      int level = 0;
      for (const Id input : follow(id)) {
        level = std::max(level, levels.at(input) + (visible_.contains(input) ? 1 : 0));
      }
      levels[id] = level;
    }
    std::map<int, std::vector<Id>> found;
    for (const Id output : outputs_) {
      found[levels.at(output)].push_back(output);
    }
    return found;
  }

  /// Joins the outputs whose gradients meet.
  std::vector<Function> group(std::vector<Id> outputs) const {
    std::ranges::stable_partition(outputs, [&](Id id) { return visible_.contains(id); });
    std::vector<int> leaders = ir::natural_order(outputs.size());
    const auto leader_of = [&](int at) {
      while (leaders[at] != at) {
        at = leaders[at] = leaders[leaders[at]];
      }
      return at;
    };
    std::unordered_map<Id, int> owners;
    for (int at = 0; at < std::ssize(outputs); ++at) {
      reach({outputs[at]}, [&](Id id) -> std::span<const Id> {
        if (id != outputs[at] && !is_inner(id)) {
          return {};
        }
        const auto [owner, is_first] = owners.try_emplace(id, at);
        if (is_first) {
          return inputs_of(graph_[id]);
        }
        leaders[leader_of(at)] = leader_of(owner->second);
        return {};
      });
    }
    std::vector<Function> functions(outputs.size());
    for (int at = 0; at < std::ssize(outputs); ++at) {
      functions[leader_of(at)].outputs.push_back(described_.at(outputs[at]));
    }
    std::erase_if(functions, [](const Function& function) { return function.outputs.empty(); });
    return functions;
  }

  Function completed(Function function) const {
    std::vector<Id> roots;
    std::ranges::transform(function.outputs, std::back_inserter(roots), &Output::value);
    const std::unordered_set<Id> own(roots.begin(), roots.end());
    const auto is_in_body = [&](Id id) { return is_inner(id) || own.contains(id); };
    const auto follow = [&](Id id) {
      return is_in_body(id) ? inputs_of(graph_[id]) : std::span<const Id>();
    };
    for (const Id id : reach(roots, follow)) {
      if (graph_.is_active(id)) {
        (is_in_body(id) ? function.body : function.inputs).push_back(id);
      }
    }
    return function;
  }

  const ir::Graph& graph_;
  std::vector<Id> outputs_;
  std::unordered_map<Id, Output> described_;
  std::unordered_set<Id> outside_;
  std::unordered_set<Id> visible_;
};

}  // namespace

std::vector<Function> group_outputs(const ir::Graph& marked, const std::vector<Output>& outputs,
                                    const std::vector<Id>& outside) {
  return Grouping(marked, outputs, outside).run();
}

}  // namespace jitfuse::autodiff
