#include "schedule/passes.h"

#include <algorithm>

namespace jitfuse::schedule {
namespace {

using ir::Op;

/// For each node, how many passes must have ended before it can be computed.
std::vector<size_t> levels_of(const ir::Graph& graph) {
  std::vector<size_t> levels(graph.size());
  for (ir::Id id = 0; id < graph.size(); ++id) {
    for (const ir::Id operand : graph[id].operands) {
      levels[id] = std::max(levels[id], levels[operand] + (reduces(graph[id].op) ? 1 : 0));
    }
  }
  return levels;
}

}  // namespace

Visit visit_of(const ir::Program& program, const ir::Store& store, const Domain& domain) {
  return {store.value, domain.coordinates_of(program.graph[store.value].shape).value()};
}

std::vector<Pass> plan_passes(const ir::Program& program, const Domain& domain,
                              const ir::Guards& guards) {
  const ir::Graph& graph = program.graph;
  const std::vector<size_t> levels = levels_of(graph);
  std::vector<Pass> passes;
  std::vector<std::vector<Visit>> roots;
  const auto add_root = [&](Visit visit, size_t level) -> Pass& {
    passes.resize(std::max(passes.size(), level + 1));
    roots.resize(passes.size());
    roots[level].push_back(std::move(visit));
    return passes[level];
  };
  const std::vector<bool> live = live_nodes(program);
  for (ir::Id id = 0; id < graph.size(); ++id) {
    if (live[id] && reduces(graph[id].op)) {
      add_root({graph[id].operands[0], axes_of(domain.shape)}, levels[id] - 1)
          .reductions.push_back(id);
    }
  }
  std::map<int, Visit> stored;
  size_t last = std::max<size_t>(passes.size(), 1) - 1;
  for (int at = 0; at < std::ssize(program.stores); ++at) {
    if (Visit visit = visit_of(program, program.stores[at], domain);
        domain.varies(visit.coordinates)) {
      last = std::max(last, levels[visit.node]);
      stored.emplace(at, std::move(visit));
    }
  }
  const bool late = has_unrepeatable_store(program);
  for (const auto& [at, visit] : stored) {
    add_root(visit, late ? last : levels[visit.node]).stores.push_back(at);
  }

  std::map<Visit, size_t> computed_in;
  std::set<Visit> saved;
  for (size_t pass = 0; pass < passes.size(); ++pass) {
    for (std::vector<Visit>& pending = roots[pass]; !pending.empty();) {
      const Visit visit = std::move(pending.back());
      pending.pop_back();
      const ir::Node& node = graph[visit.node];
      if (reduces(node.op) || node.op == Op::Constant || node.op == Op::Argument) {
        continue;
      }
      const auto [first, fresh] = computed_in.emplace(visit, pass);
      const bool aliases = info(node.op).cost == 0;
      if (!domain.varies(visit.coordinates)) {
        if (fresh) {
          passes[pass].row_values.push_back(visit);
        }
      } else if (!fresh && !aliases) {
        if (first->second != pass && saved.insert(visit).second) {
          passes[first->second].handed_on.push_back(visit);
        }
      } else if (node.op != Op::Concat && node.op != Op::Gather) {
        // What those two evaluate depends on the point, so none of it can be kept.
        for (Visit& operand : operands_of(graph, visit, guards)) {
          pending.push_back(std::move(operand));
        }
      }
    }
  }
  return passes;
}

}  // namespace jitfuse::schedule
