#include "fusion/hazards.h"

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/reach.h"

namespace jitfuse::fusion {
namespace {

using schedule::Visit;

bool computes_domain(const ir::Graph& graph, const Task& task) {
  return !task.copies && schedule::has_domain(graph[task.store.value]);
}

/// The coordinates of a store's value, in terms of what the threads of its kernel are placed by.
std::vector<Size> placement(const ir::Graph& graph, const ir::Store& store,
                            const std::optional<schedule::Domain>& domain) {
  const Shape& shape = graph[store.value].shape;
  return domain ? domain->coordinates_of(shape).value()
                : unravel(Size::variable(0, product(shape)), shape, store.order);
}

}  // namespace

Reads reads_of(const ir::Graph& graph, const Agenda& agenda, const Task& task,
               const std::set<Region>& overwritten) {
  Reads reads;
  const Id root = task.store.value;
  std::set<Visit> seen;
  for (std::vector<Visit> pending{{root, axes_of(graph[root].shape)}}; !pending.empty();) {
    const Visit visit = std::move(pending.back());
    pending.pop_back();
    const ir::Node& node = graph[visit.node];
    if (node.op == Op::Load) {
      if (const Region region = region_of(node); overwritten.contains(region)) {
        reads[region].insert(substitute(node.indices[0], visit.coordinates));
      }
    }
    for (Visit& inner : schedule::operands_of(graph, visit)) {
      if (agenda.storage[inner.node] == Storage::None && seen.insert(inner).second) {
        pending.push_back(std::move(inner));
      }
    }
  }
  return reads;
}

bool is_safe(const ir::Graph& graph, const Agenda& agenda, const Task& writer, const Task& reader,
             const Reads& reads, const std::optional<schedule::Domain>& domain) {
  const ir::Store& store = writer.store;
  std::set<Size> offsets;
  for (const int64_t region : store.overwritten) {
    if (const auto found = reads.find({store.buffer, region}); found != reads.end()) {
      offsets.insert(found->second.begin(), found->second.end());
    }
  }
  if (offsets.empty() || writer.updates) {
    return offsets.empty();
  }

  const std::vector<Size> written = placement(graph, store, domain);
  const std::vector<Size> read = computes_domain(graph, reader)
                                     ? axes_of(domain->shape)
                                     : placement(graph, reader.store, domain);
  if (domain && !domain->varies(written)) {
    // One thread stores a row's result, while the others may still be working on its elements.
    if (domain->varies(read) || agenda.storage[reader.store.value] != Storage::None) {
      return false;
    }
  } else if (!domain && graph[store.value].shape == graph[reader.store.value].shape &&
             written != read) {
    return false;  // unrolling an axis would part them
  }
  const Size own = substitute(offset_of(graph, store), written);
  return std::ranges::all_of(offsets,
                             [&](const Size& offset) { return substitute(offset, read) == own; });
}

}  // namespace jitfuse::fusion
