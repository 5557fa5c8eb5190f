#include "kernel/merge.h"

#include <algorithm>

#include "support/error.h"

namespace jitfuse::kernel {
namespace {

Block branch(std::span<Kernel> parts, std::span<const Size> starts, const Size& block) {
  if (parts.size() == 1) {
    return std::move(parts[0].body);
  }
  const size_t half = parts.size() / 2;
  Block both;
  both.emplace_back(If{block, starts[half], branch(parts.first(half), starts, block),
                       branch(parts.subspan(half), starts.subspan(half), block), /*uniform=*/true});
  return both;
}

}  // namespace

Kernel merge(std::vector<Kernel> parts) {
  Kernel whole = parts.back().sibling();
  whole.name = str(parts[0].name, "_and_", parts.size() - 1, "_more");
  whole.threads = parts[0].threads;
  whole.cluster = parts[0].cluster;
  whole.index_type = parts[0].index_type;
  const Size block = Size::variable(whole.declare(kBlockIndex, Kind::Builtin, DType::U32), 0);

  std::vector<Size> starts;

  for (Kernel& part : parts) {
    ensure(part.threads == whole.threads && part.index_type == whole.index_type &&
               part.cluster == whole.cluster && part.workspace_bytes == 0,
           "the kernel ", part.name, " cannot share a launch");
    const Name own_block = whole.rename_block_index(str("own_block_", starts.size()));
    starts.push_back(whole.blocks.constant() ? whole.blocks
                                             : Size::opaque(whole.blocks, std::nullopt));
    part.body.insert(part.body.begin(), Define{own_block, block - starts.back()});

    whole.blocks = whole.blocks + part.blocks;
    whole.resident_blocks = part.resident_blocks == 1 ? 1 : whole.resident_blocks;
    whole.together = part.together == 0 ? whole.together : part.together;
    whole.shared_bytes =
        std::max(whole.shared_bytes.constant_term(), part.shared_bytes.constant().value());
    whole.comments.insert(whole.comments.end(), part.comments.begin(), part.comments.end());
    whole.parameters.insert(whole.parameters.end(), part.parameters.begin(), part.parameters.end());
  }
  whole.body = branch(parts, starts, block);
  return whole;
}

}  // namespace jitfuse::kernel
