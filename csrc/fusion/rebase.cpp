#include "fusion/rebase.h"

#include <algorithm>

#include "ir/simplify.h"

namespace jitfuse::fusion {
namespace {

Size host_part(const Size& index) {
  std::vector<ir::Term> terms = index.terms();
  std::erase_if(terms, std::mem_fn(&ir::Term::on_device));
  return Size(std::move(terms));
}

/// What none of the `indices` is below at any size.
Size common_start(const std::vector<Size>& indices, const Guards& guards) {
  if (indices.empty()) {
    return 0;
  }
  const Size start = host_part(std::ranges::min(
      indices, {}, [&](const Size& index) { return guards.hint(host_part(index)); }));
  const auto is_behind = [&](const Size& index) { return is_nonnegative(index - start); };
  return is_nonnegative(start) && std::ranges::all_of(indices, is_behind) ? start : 0;
}

}  // namespace

Segment rebase(Segment segment, const Guards& guards) {
  ir::Program& program = segment.program;
  std::vector<std::vector<Size>> indices(program.buffers.size());
  const std::vector<bool> live = live_nodes(program);
  for (Id id = 0; id < program.graph.size(); ++id) {
    if (const ir::Node& node = program.graph[id]; live[id] && node.op == Op::Load) {
      indices[node.buffer()].push_back(node.indices[0]);
    }
  }
  for (const ir::Store& store : program.stores) {
    const bool is_placed = store.part && !puts(program.graph[store.value].op);
    indices[store.buffer].push_back(is_placed ? offset_of(program.graph, store) : 0);
  }
  std::vector<Size>& starts = segment.starts;
  for (size_t at = 0; at < indices.size(); ++at) {
    ir::Buffer& buffer = program.buffers[at];
    starts.push_back(common_start(indices[at], guards));
    buffer.length = buffer.length - starts[at];
    buffer.address = buffer.address + starts[at] * bytes(buffer.dtype);
  }
  for (ir::Store& store : program.stores) {
    if (store.part) {
      store.part->offset = store.part->offset - starts[store.buffer];
    }
  }
  program = transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    if (node.op == Op::Load) {
      node.indices[0] = node.indices[0] - starts[node.buffer()];
    }
    return graph.add(std::move(node));
  });
  return segment;
}

}  // namespace jitfuse::fusion
