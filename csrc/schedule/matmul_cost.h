// The modelled time of a matmul, in microseconds. The rates are fitted to an H100, over shapes in
// each of which all tiles and the library were timed. benchmarks/products.py tests the choices.
#pragma once

#include <functional>

#include "schedule/matmul.h"

namespace jitfuse::schedule {

/// What the time depends on.
struct Product {
  struct Factor {
    int access = kWidestAccess;  ///< the bytes that a thread can read of it at once
    bool boxed = false;          ///< the copy engine could bring it
    bool windows = false;        ///< each access needs arithmetic of its own
  };

  Tile::Cores cores = Tile::Cores::Plain;
  int element = 4;  ///< bytes
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t k = 1;
  bool joins_batch = false;
  std::array<Factor, 2> factors;
  double work = 0;        ///< the instructions that follow for each result
  bool is_outer = false;  ///< neither operand has K innermost, as in a weight's gradient

  /// Whether plain cores would give the same products.
  bool is_exact() const { return cores == Tile::Cores::Plain || cores == Tile::Cores::Double; }
  int64_t blocks(const Tile& tile) const;
  /// With `factor` times the matrices, or the rows if there is one matrix.
  Product scaled(double factor) const;
};

Tile::Cores cores_for(DType dtype, bool tf32, const DeviceProperties& device);

/// A tile, and for one of warpgroups its ring.
struct Tiling {
  Tile tile;
  int stages = 0;
  int resident_blocks = 0;
};

double time_of(const Tiling& tiling, const Product& product, const DeviceProperties& device);

/// With `coarse` it picks among few, whose kernels may well exist already.
Tiling best_tiling(const Product& product, const DeviceProperties& device, bool coarse = false);

/// With a kernel for the work that follows, if there is any.
double library_time(const Product& product, const DeviceProperties& device);

/// Guards that `size` stays within the factors at which a choice still `serves`.
void guard_while(const std::function<bool(double factor)>& serves, const Size& size,
                 Guards& guards);

}  // namespace jitfuse::schedule
