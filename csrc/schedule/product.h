#pragma once

#include <array>
#include <iosfwd>

#include "ir/guards.h"
#include "ir/program.h"
#include "schedule/history.h"
#include "support/device.h"

namespace jitfuse::schedule {

/// The part of a matrix product that one block computes, and how its threads share the work.
struct Tile {
  /// Plain cores give each thread 4 by 4 sums, and tensor cores each warp up to 32 by 32.
  enum class Cores : uint8_t { Plain, Half, BFloat16, Tf32 };

  Cores cores = Cores::Plain;
  int rows = 16;
  int columns = 16;
  int depth = 64;  ///< the terms of each sum that one stage holds
  int splits = 1;  ///< so many threads, or warps, take turns with the terms of the same sums
  /// For each operand, whether its terms are neighbours in memory, or else its rows or columns are.
  std::array<bool, 2> along_depth{true, true};

  /// The threads that compute each sum once.
  int team() const;
  /// The elements from one row of the totals in shared memory to the next.
  int pitch() const { return columns + 4; }
};

/// How a kernel covers a matrix product and the pointwise work around it. A block brings its
/// operands through a ring of stages in shared memory, leaves the totals there, and computes the
/// stores from those.
struct TiledProduct {
  /// How an operand gets into a stage.
  struct Feed {
    int lanes = 1;
    bool asynchronous = false;  ///< it is copied as it is; otherwise threads compute it
  };

  Tile tile;
  int threads = 256;
  int stages = 2;
  std::array<Feed, 2> feeds;
  bool stores_columns = false;  ///< neighbours in the first store belong to different rows
  int store_lanes = 1;
};

/// The Contract of a kernel that has one.
ir::Id find_product(const ir::Graph& graph);

/// Accepts any kernel with a Contract, at any size.
TiledProduct schedule_product(const ir::Program& program, const DeviceProperties& device,
                              const History& history, ir::Guards& guards);

std::ostream& operator<<(std::ostream& out, const TiledProduct& schedule);

}  // namespace jitfuse::schedule
