#pragma once

#include <array>
#include <iosfwd>

#include "ir/guards.h"
#include "ir/program.h"
#include "schedule/domain.h"
#include "schedule/history.h"
#include "support/device_properties.h"

namespace jitfuse::schedule {

/// The part of a matmul that one block computes, and how its threads share the work.
struct Tile {
  /// Plain cores give each thread 4 by 4 sums, and tensor cores each warp up to 32 by 32.
  enum class Cores : uint8_t { Plain, Half, BFloat16, Tf32 };

  Cores cores = Cores::Plain;
  int rows = 16;
  int columns = 16;
  int k = 64;      ///< how much of K one stage holds
  int splits = 1;  ///< so many threads, or warps, take turns with the K of the same sums
  /// Of attention: how many elements a query has in a stage. Each warp then has 16 whole rows.
  int depth = 0;
  /// For each operand, whether its K runs along memory, or else its rows or columns do.
  std::array<bool, 4> k_major{true, true, true, true};

  /// The threads that compute each sum once.
  int team() const;
  /// The elements from one row of the totals in shared memory to the next.
  int pitch() const { return columns + 4; }
};

/// How a kernel covers a matmul and the pointwise work around it. A block brings its operands
/// through a ring of stages in shared memory, leaves the totals there, and stores from those.
struct TiledMatmul {
  /// How an operand gets into a stage.
  struct Feed {
    int vector_width = 1;
    bool asynchronous = false;  ///< it is copied as it is; otherwise threads compute it
  };

  Tile tile;
  int threads = 256;
  int stages = 2;
  std::array<Feed, 4> feeds;
  bool stores_columns = false;  ///< neighbours in the first store belong to different rows
  int store_width = 1;
};

/// The Matmul of a kernel that has one.
Id find_matmul(const ir::Graph& graph);

/// The multiply-adds of that Matmul.
Size multiplications(const ir::Graph& graph);

/// If either has a matmul: why a `guest` cannot join a kernel that it perhaps `depends` on.
const char* matmul_refusal(const Cohort& guest, bool depends);

/// Accepts any kernel with a Matmul, at any size.
TiledMatmul schedule_matmul(const ir::Program& program, const DeviceProperties& device,
                            const History& history, Guards& guards);

std::ostream& operator<<(std::ostream& out, const Tile& tile);
std::ostream& operator<<(std::ostream& out, const TiledMatmul& schedule);

}  // namespace jitfuse::schedule
