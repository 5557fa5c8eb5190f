#include "kernel/fold_grid.h"

#include "ir/simplify.h"
#include "support/error.h"

namespace jitfuse::kernel {

Kernel fold_grid(Kernel kernel, int64_t blocks) {
  ensure(kernel.cluster == 1 && !kernel.cooperative, "the grid of ", kernel.name,
         " cannot be folded");
  const Name folded = kernel.rename_block_index("folded_block");
  const Size real = Size::variable(kernel.declare(kBlockIndex, Kind::Builtin, DType::U32), 0);
  Repeat rounds{kernel.declare("round", Kind::Value, kernel.index_type),
                ceil_quotient(kernel.blocks, blocks)};
  if (kernel.together != 0) {
    kernel.body.emplace_back(Sync{Sync::With::Block});  // the next round reuses shared memory
  }
  rounds.body.emplace_back(Define{folded, blocks * Size::variable(rounds.index, 0) + real});
  rounds.body.emplace_back(
      If{Size::variable(folded, 0), kernel.blocks, std::move(kernel.body), {}, /*uniform=*/true});
  kernel.body = {std::move(rounds)};
  kernel.blocks = blocks;
  return kernel;
}

}  // namespace jitfuse::kernel
