#include "schedule/matmul_cost.h"

#include <algorithm>
#include <cmath>

#include "schedule/rounding.h"

namespace jitfuse::schedule {
namespace {

constexpr int kUnit = 64;  // the side of a tile that rates are given for

double narrowness(int access) { return double{kWidestAccess} / access; }

double narrowness(const Product& p) {
  return narrowness(std::min(p.factors[0].access, p.factors[1].access));
}

/// Accesses of under 4 bytes are not asynchronous, which shows in a loop of more than two steps.
double waiting(const Product& p) { return narrowness(p) > 4 && p.k > int64_t{2} * kUnit ? 2 : 1; }

double area_of(const Tile& tile) { return tile.rows * tile.columns / double{kUnit * kUnit}; }

double results_of(const Product& p) { return static_cast<double>(p.batch * p.rows * p.columns); }

double memory_time(const Product& p, const DeviceProperties& device) {
  constexpr double kOfCopy = 0.87;
  constexpr int kOverlap = 9;  // windows of 3 by 3 read each element so often
  const int64_t left = (p.joins_batch ? 1 : p.batch) * p.rows;
  const int64_t right = p.batch * p.columns / (p.factors[1].windows ? kOverlap : 1);
  return (static_cast<double>((left + right) * p.k) + results_of(p)) * p.element /
         (kOfCopy * device.bytes_per_us);
}

/// Small tiles fill the device, and large ones read the operands fewer times.
double time_on_warps(const Tile& tile, const Product& p, const DeviceProperties& device) {
  constexpr double kStart = 2.2;
  constexpr double kBytesToOne = 80e3;  // in a microsecond, from the L2 cache to one multiprocessor
  constexpr double kBytesToEach = 61e3;  // if all read at once
  constexpr double kRing = 0.15;         // to fill it
  constexpr double kStores = 1.8;
  constexpr double kPlainRate = 520e3;  // multiply-adds times bytes
  constexpr double kTensorRate = 4e6;
  constexpr double kDoubleRate = 0.85e6;
  const double rate = (tile.cores == Tile::Cores::Plain    ? kPlainRate
                       : tile.cores == Tile::Cores::Double ? kDoubleRate
                                                           : kTensorRate) /
                      p.element;
  const double loaded = static_cast<double>(p.k * (tile.rows + tile.columns) * p.element) *
                        std::sqrt(narrowness(p)) * waiting(p);
  const int64_t terms = p.is_exact() && p.k > kUnit ? divide_up(p.k, kUnit) * kUnit : p.k;
  const double one = loaded / kBytesToOne + kRing + kStores * area_of(tile) +
                     static_cast<double>(terms * tile.rows * tile.columns) / rate;
  return kStart +
         std::max({one * static_cast<double>(divide_up(p.blocks(tile), device.multiprocessors)),
                   loaded * static_cast<double>(p.blocks(tile)) /
                       (kBytesToEach * device.multiprocessors),
                   memory_time(p, device)});
}

/// A block alone takes its latency, and the blocks of a multiprocessor share its cores and copies.
double time_on_warpgroups(const Tiling& tiling, const Product& p, const DeviceProperties& device) {
  struct Rates {
    double start, fill, wait, product, box, copy, store, instruction;
  };
  constexpr Rates kOfHalves{0.95, 1.4, 0.12, 0.07, 0.075, 0.14, 0.42, 0.0086};
  constexpr Rates kOfFloats{1.1, 1.2, 0.64, 0.16, 0, 0.2, 0.78, 0.0062};
  constexpr double kOfOneProduct = 0.6;
  constexpr double kUnhidden = 0.05;  // of the shorter of memory's time and the cores'
  const Tile& tile = tiling.tile;
  const bool halves = tile.is_read_by_cores();
  const Rates& rates = halves ? kOfHalves : kOfFloats;
  double feed = 0;
  for (int side = 0; side < 2; ++side) {
    const auto [access, boxed, windows] = p.factors[side];
    feed += (side == 0 ? tile.rows : tile.columns) / double{kUnit} *
            (boxed && halves ? rates.box
                             : rates.copy * std::sqrt(narrowness(access)) * (windows ? 2 : 1) *
                                   (p.is_outer ? waiting(p) : 1));
  }
  const double product =
      rates.product * area_of(tile) * (tile.cores == Tile::Cores::Tf32 ? kOfOneProduct : 1);
  const auto steps = static_cast<double>(divide_up(p.k, tile.k));
  const double busy = steps * (halves ? std::max(product, feed) : product + feed) +
                      area_of(tile) * (rates.store + rates.instruction * p.work);
  const int ahead = halves ? tiling.stages - 1 - tile.lag : 2;
  const double alone = rates.fill + busy + steps * rates.wait / ahead;
  const int64_t blocks = divide_up(p.blocks(tile), device.multiprocessors);
  const auto [shorter, longer] =
      std::minmax({std::max(static_cast<double>(divide_up(blocks, tiling.resident_blocks)) * alone,
                            rates.fill + static_cast<double>(blocks) * busy),
                   memory_time(p, device)});
  return rates.start + longer + (halves ? kUnhidden * shorter : 0);
}

std::vector<Tiling> tilings_for(const Product& p, const DeviceProperties& device, bool coarse) {
  constexpr int kFragment = 16;
  std::vector<Tiling> all;
  constexpr int kLongK = 512;  // so that more blocks gain more than tensor cores do
  const bool may_be_plain =
      p.cores == Tile::Cores::Plain || (p.cores == Tile::Cores::Double && p.k > kLongK);
  const bool has_groups = device.has_warpgroups && p.element <= 4;
  for (int rows = kFragment / 2; rows <= kUnit; rows *= 2) {
    for (int columns = kFragment / 2; columns <= kUnit; columns *= 2) {
      const bool fills_cores = std::min(rows, columns) >= kFragment;
      const Tile tile{fills_cores ? p.cores : Tile::Cores::Plain, rows, columns};
      if ((fills_cores || may_be_plain) && tile.team() <= device.max_threads &&
          (!coarse || rows == columns)) {
        all.push_back({tile});
      }
    }
  }
  const auto add = [&](int rows, int columns, int stages, int lag, int resident) {
    constexpr int kLine = 128;  // bytes
    all.push_back({{.cores = p.cores,
                    .rows = rows,
                    .columns = columns,
                    .k = kLine / p.element,
                    .by_warpgroups = true,
                    .lag = lag},
                   stages,
                   resident});
  };
  if (has_groups && p.element == 4) {
    add(64, 64, 3, 0, 3);
    add(128, 64, 3, 0, 2);
    if (!coarse) {
      add(128, 128, 4, 0, 1);
    }
  } else if (has_groups) {
    const bool is_boxed = p.factors[0].boxed && p.factors[1].boxed;
    add(64, 64, 6, 1, 2);
    add(128, 128, 3, is_boxed ? 1 : 0, 2);
    if (!coarse) {
      add(64, 128, is_boxed ? 2 : 3, 0, is_boxed ? 4 : 3);
      add(128, 64, 3, 0, 3);
      add(128, 128, 6, 1, 1);
      add(256, 128, 4, 1, 1);
    }
  }
  return all;
}

}  // namespace

int64_t Product::blocks(const Tile& tile) const {
  return divide_up(rows, tile.rows) * (joins_batch ? divide_up(batch * columns, tile.columns)
                                                   : batch * divide_up(columns, tile.columns));
}

Product Product::scaled(double factor) const {
  Product other = *this;
  int64_t& size = batch > 1 ? other.batch : joins_batch ? other.columns : other.rows;
  size = std::llround(std::ceil(static_cast<double>(size) * factor));
  return other;
}

Tile::Cores cores_for(DType dtype, bool tf32, const DeviceProperties& device) {
  if (dtype == DType::F64) {  // elsewhere tensor cores gain little
    return device.architecture == 90 ? Tile::Cores::Double : Tile::Cores::Plain;
  }
  return dtype == DType::F16    ? Tile::Cores::Half
         : dtype == DType::BF16 ? Tile::Cores::BFloat16
         : tf32                 ? Tile::Cores::Tf32
                                : Tile::Cores::Plain;
}

double time_of(const Tiling& tiling, const Product& product, const DeviceProperties& device) {
  return tiling.tile.by_warpgroups ? time_on_warpgroups(tiling, product, device)
                                   : time_on_warps(tiling.tile, product, device);
}

Tiling best_tiling(const Product& product, const DeviceProperties& device, bool coarse) {
  constexpr double kWorthOfRange = 0.8;  // a large tile serves more sizes
  return std::ranges::min(tilings_for(product, device, coarse), {}, [&](const Tiling& each) {
    const bool is_large =
        each.tile.by_warpgroups || (each.tile.rows == kUnit && !device.has_warpgroups);
    return time_of(each, product, device) - (coarse && is_large ? kWorthOfRange : 0);
  });
}

double library_time(const Product& p, const DeviceProperties& device) {
  struct Rates {
    double start, wait, long_k, product;  // the wait grows up to that K; multiply-adds of an SM
  };
  constexpr Rates kOfHalves{2.7, 1.5, 1024, 2.95e6};
  constexpr Rates kOfTf32{3, 2, 512, 1.4e6};
  constexpr Rates kOfFloats{2.8, 4.8, 256, 0.19e6};
  constexpr Rates kOfDoubles{2.8, 2.5, 512, 0.21e6};
  constexpr int64_t kLongK = 1024;
  constexpr int64_t kStoresAsK = 20;  // on plain cores
  constexpr double kNextKernel = 1.3;
  constexpr double kOfLongRows = 0.6;  // of our time to read them: it keeps more loads in flight
  const bool is_plain = p.is_exact();
  const Rates& rates = p.element == 2   ? kOfHalves
                       : p.element == 8 ? kOfDoubles
                       : is_plain       ? kOfFloats
                                        : kOfTf32;
  const auto multiplications = static_cast<double>(p.blocks({p.cores, kUnit, kUnit}) * kUnit *
                                                   kUnit * (p.k + (is_plain ? kStoresAsK : 0)));
  const double arithmetic =
      multiplications * (is_plain ? 1 : narrowness(p)) / (rates.product * device.multiprocessors) +
      rates.wait * std::min(static_cast<double>(p.k) / rates.long_k, 1.0);
  const bool splits =
      p.k > kLongK && 4 * p.blocks({p.cores, kUnit, kUnit}) < device.multiprocessors;
  return rates.start + (splits ? 2 * kNextKernel : 0) +
         std::max(arithmetic, memory_time(p, device) * (p.k > kLongK ? kOfLongRows : 1)) +
         (p.work > 0 ? kNextKernel + 2 * results_of(p) * p.element / device.bytes_per_us : 0);
}

void guard_while(const std::function<bool(double factor)>& serves, const Size& size,
                 Guards& guards) {
  constexpr int kMostDoublings = 12;
  const auto reach = [&](double step) {
    double factor = step;
    for (int count = 1; count < kMostDoublings && serves(factor * step); ++count) {
      factor *= step;
    }
    return std::llround(static_cast<double>(guards.hint(size)) * factor);
  };
  guards.less(reach(2), size);
  guards.less(size, reach(0.5));
}

}  // namespace jitfuse::schedule
