#pragma once

#include <map>

#include "schedule/matmul.h"

namespace jitfuse::schedule {

/// How a kernel covers several narrow matmuls, of which each needs the earlier ones only at its
/// own row and column, or whole groups of columns away. All right operands stay in shared memory,
/// and a warp takes 16 rows at a time through the layers in its registers.
struct Chain {
  struct Layer {
    TiledMatmul matmul;
    /// Those that need no later layer, by the elements that they have for each row.
    std::map<int64_t, std::vector<int>> stores;
  };

  int threads = 128;
  int resident_blocks = 0;
  int64_t most_blocks = 0;  ///< which take the rows in turns
  std::vector<Layer> layers;
};

/// A thread has the same two of so many columns.
constexpr int kColumnsOfGroup = 8;

/// The most columns, and the longest K, that a layer with such operands can have. It may be 0.
int widest_layer(DType dtype, const DeviceProperties& device);

/// Declines unless the program is such a chain, of constant widths, and fits shared memory.
std::optional<Chain> schedule_chain(const ir::Program& program, const DeviceProperties& device,
                                    const History& history, Guards& guards);

std::ostream& operator<<(std::ostream& out, const Chain& chain);

}  // namespace jitfuse::schedule
