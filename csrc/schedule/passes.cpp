#include "schedule/passes.h"

#include <algorithm>

#include "ir/simplify.h"

namespace jitfuse::schedule {
namespace {

/// For each node, how many passes must have ended before it can be computed.
std::vector<size_t> levels_of(const ir::Graph& graph) {
  std::vector<size_t> levels(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id operand : graph[id].operands) {
      levels[id] = std::max(levels[id], levels[operand] + (reduces(graph[id].op) ? 1 : 0));
    }
  }
  return levels;
}

/// Which visits have another value at each position of a row. A load that is broadcast along the
/// row has not, though its coordinates change.
class Variation {
 public:
  Variation(const ir::Graph& graph, const Domain& domain, const Guards& guards)
      : graph_(graph), domain_(domain), guards_(guards) {}

  bool operator()(const Visit& visit) {
    const ir::Node& node = graph_[visit.node];
    if (reduces(node.op) || !domain_.varies(visit.coordinates)) {
      return false;
    }
    if (node.op == Op::Load || node.op == Op::Index) {
      const Size index = substitute(node.indices[0], visit.coordinates);
      return domain_.varies({&index, 1});
    }
    if (node.op == Op::Concat || node.op == Op::Gather || node.op == Op::CumSum || puts(node.op)) {
      return true;
    }
    if (const auto found = known_.find(visit); found != known_.end()) {
      return found->second;
    }
    const std::vector<Visit> operands = operands_of(graph_, visit, guards_);
    const bool varies = std::ranges::any_of(operands, std::ref(*this));
    return known_[visit] = varies;
  }

 private:
  const ir::Graph& graph_;
  const Domain& domain_;
  const Guards& guards_;
  std::map<Visit, bool> known_;
};

int64_t words_of(const ir::Node& node) { return std::max(1, bytes(node.dtype) / 4); }

}  // namespace

Visit visit_of(const ir::Program& program, const ir::Store& store, const Domain& domain) {
  return {store.value, domain.coordinates_of(program.graph[store.value].shape).value()};
}

std::vector<Pass> plan_passes(const ir::Program& program, const Domain& domain,
                              const Guards& guards) {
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
  for (Id id = 0; id < graph.size(); ++id) {
    if (live[id] && reduces(graph[id].op)) {
      Pass& pass = add_root({graph[id].operands[0], axes_of(domain.shape)}, levels[id] - 1);
      (domain_of(graph, graph[id]) == domain ? pass.reductions : pass.columns).push_back(id);
    }
  }
  std::map<int, Visit> stored;
  size_t last = std::max<size_t>(passes.size(), 1) - 1;
  const std::set<int> of_columns = column_stores(program, domain);
  for (int at = 0; at < std::ssize(program.stores); ++at) {
    if (of_columns.contains(at)) {
      continue;
    }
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

  Variation varies(graph, domain, guards);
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
      if (!varies(visit)) {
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

std::set<int> column_stores(const ir::Program& program, const Domain& domain) {
  const ir::Graph& graph = program.graph;
  std::vector<bool> needs_columns(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    const std::vector<Id>& operands = graph[id].operands;
    needs_columns[id] =
        (reduces(graph[id].op) && domain_of(graph, graph[id]) != domain) ||
        std::ranges::any_of(operands, [&](Id operand) -> bool { return needs_columns[operand]; });
  }
  std::set<int> found;
  for (int at = 0; at < std::ssize(program.stores); ++at) {
    const Id value = program.stores[at].value;
    if (needs_columns[value] || !domain.coordinates_of(graph[value].shape)) {
      found.insert(at);
    }
  }
  return found;
}

int fields_of(Op reduction) {
  return reduction == Op::Deviation ? 4 : reduction == Op::SumExp ? 2 : 1;
}

Footprint footprint_of(const ir::Program& program, const Domain& domain, const Guards& guards) {
  const ir::Graph& graph = program.graph;
  Footprint footprint;
  Variation varies(graph, domain, guards);
  std::set<Visit> seen;
  for (const Pass& pass : plan_passes(program, domain, guards)) {
    ++footprint.passes;
    footprint.stores_elements = footprint.stores_elements || !pass.stores.empty();
    int64_t words = 0;
    for (const Visit& kept : pass.handed_on) {
      words += words_of(graph[kept.node]);
      for (const Visit& visit : reach(graph, kept, guards, seen)) {
        if (const ir::Node& node = graph[visit.node]; varies(visit)) {
          footprint.reread_bytes += node.op == Op::Load ? bytes(node.dtype) : 0;
          footprint.repeated_instructions += node.op == Op::Load ? 0 : info(node.op).cost;
        }
      }
    }
    footprint.kept_words = std::max(footprint.kept_words, words);
    footprint.all_kept_words += words;
    int64_t row_words = 0;
    for (const Visit& visit : pass.row_values) {
      row_words += words_of(graph[visit.node]);
    }
    footprint.row_words = std::max(footprint.row_words, row_words);
    for (const Id id : pass.reductions) {
      footprint.accumulator_words += std::max(2, fields_of(graph[id].op));
    }
    for (const Id id : pass.columns) {
      footprint.column_words += words_of(graph[id]);
    }
  }
  return footprint;
}

}  // namespace jitfuse::schedule
