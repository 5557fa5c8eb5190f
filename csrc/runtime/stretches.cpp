#include "runtime/stretches.h"

#include "support/debug_stream.h"
#include "support/error.h"

namespace jitfuse::runtime {
namespace {

std::unique_ptr<CommandGraph> graph_of(const Launches& launches, const Target& target) {
  std::unique_ptr<CommandGraph> graph = target.make_graph();
  for (size_t at = 0; at < launches.size(); ++at) {
    graph->add(launches[at], launches.arguments(at));
  }
  graph->finish();
  return graph;
}

}  // namespace

bool Stretches::replay(size_t step, const Launches& launches, const Target& target, void* stream,
                       const Settings& settings) {
  constexpr int kMostGraphs = 16;  // of one stretch, whose kernels each have a few variants
  if (refused_) {
    return false;
  }
  const auto [first, last] = known_.equal_range(step);
  const auto found = std::find_if(
      first, last, [&](const auto& each) { return each.second.held.has_functions_of(launches); });
  if (found == last) {
    if (std::distance(first, last) < kMostGraphs) {
      known_.emplace(step, Stretch{launches, nullptr});
    }
    return false;
  }
  auto& [held, graph] = found->second;
  const bool is_new = graph == nullptr;
  try {
    if (is_new) {
      graph = graph_of(launches, target);
      held = launches;
    }
    for (size_t at = 0; at < launches.size(); ++at) {
      held.patch(*graph, at, launches[at], launches.arguments(at));
    }
  } catch (const Failure& failure) {
    dump(settings, Dump::segments, "kernels that are not replayed", [&] { return failure.what(); });
    refused_ = is_new && failure.is_permanent();
    known_.erase(found);
    return false;
  }
  graph->launch(stream);
  return true;
}

}  // namespace jitfuse::runtime
