#include "compile/prefetch.h"

#include <algorithm>

#include "ir/simplify.h"

namespace jitfuse::compile {
namespace {

/// For each of the caller's buffers that a load covers from its start, the bytes of that load.
std::map<int, Size> dense_reads(const ir::Program& program, const Guards& guards) {
  constexpr int64_t kFewestBytes = 64 << 10;  // fewer come in one trip to memory
  constexpr int64_t kMostBytes = 16 << 20;    // more would push each other out
  const ir::Graph& graph = program.graph;
  std::map<int, Size> found;
  std::set<Id> tables;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (node.op == Op::Gather) {
      tables.insert(node.operands[0]);
    }
    if (node.op != Op::Load || tables.contains(id) || program.buffers[node.buffer()].address == 0) {
      continue;
    }
    const auto layout = ir::strided(node.indices[0], node.shape);
    const auto last = layout && layout->offset == 0 ? upper_bound(node.indices[0]) : std::nullopt;
    const int64_t span = last ? guards.hint(*last + 1) : 0;
    if (span <= guards.hint(product(node.shape)) && span * bytes(node.dtype) >= kFewestBytes &&
        span * bytes(node.dtype) <= kMostBytes) {
      found.emplace(node.buffer(), minimum((*last + 1) * bytes(node.dtype), kMostBytes));
    }
  }
  return found;
}

}  // namespace

void prefetch_weights(GeneratedKernel& generated, const Guards& guards) {
  kernel::Kernel& k = generated.kernel;
  for (const Scheduled& part : generated.parts) {
    if (!schedule::domain_of(part.program.graph)) {  // only matmuls and sums have weights
      continue;
    }
    for (const auto& [buffer, length] : dense_reads(part.program, guards)) {
      const auto pointer = std::ranges::find_if(k.parameters, [&](const kernel::Parameter& each) {
        return each.buffer == part.buffers[buffer] && k[each.name].kind == kernel::Kind::Input;
      });
      if (pointer != k.parameters.end()) {
        const kernel::Name count = k.declare("prefetched", kernel::Kind::Value, DType::U32);
        k.prefetches.emplace_back(pointer->name, count);
        k.parameters.push_back({count, -1, length});
        generated.description.parameters.push_back(k[count].spelling);
      }
    }
  }
}

}  // namespace jitfuse::compile
