// How a block's threads go through a tile of a matrix.
#pragma once

#include <climits>

#include "lowering/lowering.h"

namespace jitfuse::kernel {

/// An axis that is covered in tiles, and the one at hand.
struct Side {
  /// A run of elements: in which of the matrices it begins, and where.
  struct Run {
    Size matrix;
    Size first;
  };

  int length;  ///< of a tile
  Size extent;
  Size tile;
  Size matrices = 1;  ///< that it runs through

  /// Run `number` of the tile, where each has `width` elements. Past the end it is the last.
  Run run(const Size& number, int width) const;
  /// The first is less than the second unless that run is past the end.
  std::pair<Size, Size> has_run(const Size& number, int width) const;
  bool may_overrun() const { return remainder(matrices * extent, length) != 0; }
};

/// A block's part of the result.
struct TilePlace {
  std::array<Side, 2> sides;
  Size batch;
  Size matrix;  ///< of the operands, which several blocks share if K is split
  Size first_k;
};

/// For one element of a matrix of `shape`, or of a batch of them.
Placement place_in_matrix(const Shape& shape, const Size& batch, const Size& row,
                          const Size& column);

/// A thread's turns with the elements of a tile that has `lines` of `width`.
class Turns {
 public:
  Turns(KernelBuilder& builder, int lines, int width, int vector_width, int most_at_once = INT_MAX);

  /// Adds the loops to `block`. The `work` of one turn includes `vector`.
  void finish(Block work, Block& block);

  For vector;
  Size unit;  ///< which vector it has, in the tile
  Size line;
  Size within;  ///< the line, in runs

 private:
  int units_;
  int threads_;
  For unrolled_;
  std::optional<Repeat> rounds_;  ///< of that loop
};

}  // namespace jitfuse::kernel
