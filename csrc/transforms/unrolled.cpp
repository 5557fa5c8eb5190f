#include "transforms/unrolled.h"

#include <algorithm>
#include <deque>
#include <map>

#include "ir/library.h"

namespace jitfuse::transforms {
namespace {

/// Fewer do not win back the time in which the weights come in.
constexpr size_t kFewestSteps = 5;

/// For each node, the last of the `matmuls` that it needs or is, or -1.
std::vector<int> levels_of(const ir::Graph& graph, const Track& matmuls) {
  std::vector<int> levels(graph.size(), -1);
  for (int at = 0; at < std::ssize(matmuls); ++at) {
    levels[matmuls[at]] = at;
  }
  for (Id id = matmuls[0]; id < graph.size(); ++id) {
    for (const Id operand : graph[id].operands) {
      levels[id] = std::max(levels[id], levels[operand]);
    }
  }
  return levels;
}

/// For each node that has one, the node that does the same a step later, or -1. Among several that
/// could, the order of the graph decides.
std::vector<Id> successors_of(const ir::Graph& graph, const Track& matmuls,
                              const std::vector<int>& levels) {
  std::vector<std::vector<Id>> users(graph.size());
  for (Id id = matmuls[0]; id < graph.size(); ++id) {
    for (const Id operand : graph[id].operands) {
      users[operand].push_back(id);
    }
  }
  std::vector<Id> next(graph.size(), -1);
  std::vector<bool> taken(graph.size());
  for (Id id = matmuls[0]; id < graph.size(); ++id) {
    const std::vector<Id>& operands = graph[id].operands;
    const int level = levels[id];
    if (level < 0 || level + 1 == std::ssize(matmuls)) {
      continue;
    }
    if (id == matmuls[level]) {
      next[id] = matmuls[level + 1];
      continue;
    }
    const auto follows = [&](Id before, Id after) {
      return levels[before] < 0 ? level == 0 || levels[after] < 0 : next[before] == after;
    };
    const Id lead = next[*std::ranges::max_element(operands, {}, [&](Id o) { return levels[o]; })];
    for (const Id user : lead < 0 ? std::span<const Id>() : std::span<const Id>(users[lead])) {
      if (!taken[user] && levels[user] == level + 1 &&
          differ_only_in_operands(graph[id], graph[user]) &&
          std::ranges::equal(operands, graph[user].operands, follows)) {
        taken[next[id] = user] = true;
        break;
      }
    }
  }
  return next;
}

/// The nodes of one `level` that `last` needs.
std::vector<Id> needed_of_level(const ir::Graph& graph, Id last, int level,
                                const std::vector<int>& levels) {
  std::vector<bool> needed(last + 1);
  needed[last] = true;
  std::vector<Id> found;
  for (Id id = last; id >= 0; --id) {
    if (needed[id] && levels[id] >= level) {
      std::ranges::for_each(graph[id].operands, [&](Id operand) { needed[operand] = true; });
      found.insert(found.end(), levels[id] == level ? 1 : 0, id);
    }
  }
  std::ranges::reverse(found);
  return found;
}

}  // namespace

std::vector<Track> find_repeated_matmuls(const ir::Graph& graph) {
  std::map<Id, Track> by_weight;
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_matmul(graph[id]) && graph[id].shape.size() == 2) {
      by_weight[graph[id].operands[1]].push_back(id);
    }
  }
  std::vector<Track> found;
  for (const auto& [weight, all] : by_weight) {
    if (all.size() < kFewestSteps) {
      continue;
    }
    const std::vector<int> levels = levels_of(graph, all);
    Track chain;
    for (int at = 0; at < std::ssize(all); ++at) {
      if (at > 0 && levels[graph[all[at]].operands[0]] != at - 1) {
        found.push_back(std::exchange(chain, {}));
      }
      chain.push_back(all[at]);
    }
    found.push_back(std::move(chain));
  }
  std::erase_if(found, [](const Track& each) { return each.size() < kFewestSteps; });
  std::ranges::sort(found);
  return found;
}

std::optional<UnrolledLoop> find_loop(const ir::Graph& graph, const Track& matmuls) {
  const std::vector<int> levels = levels_of(graph, matmuls);
  const std::vector<Id> next = successors_of(graph, matmuls, levels);
  std::vector<Id> previous(graph.size(), -1);
  for (Id id = 0; id < graph.size(); ++id) {
    if (next[id] >= 0) {
      previous[next[id]] = id;
    }
  }
  const auto beside = [](std::vector<Id> step, const std::vector<Id>& moves) {
    std::ranges::transform(step, step.begin(), [&](Id id) { return moves[id]; });
    return std::ranges::count(step, -1) == 0 ? std::optional(std::move(step)) : std::nullopt;
  };
  const int middle = static_cast<int>(matmuls.size() - 1) / 2;
  std::deque steps{needed_of_level(graph, matmuls.back(), middle, levels)};
  while (auto later = beside(steps.back(), next)) {
    steps.push_back(std::move(*later));
  }
  while (auto earlier = beside(steps.front(), previous)) {
    steps.push_front(std::move(*earlier));
  }
  if (steps.size() < kFewestSteps) {
    return std::nullopt;
  }
  UnrolledLoop loop{std::vector<Track>(steps[0].size())};
  for (const std::vector<Id>& step : steps) {
    for (size_t at = 0; at < step.size(); ++at) {
      loop.body[at].push_back(step[at]);
    }
  }
  for (const int level : levels) {
    loop.follows.push_back(level >= levels[steps[0][0]]);
  }
  return loop;
}

}  // namespace jitfuse::transforms
