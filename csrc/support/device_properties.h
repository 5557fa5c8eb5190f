#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>

namespace jitfuse {

constexpr int kWarp = 32;
constexpr int kMostThreadsOfBlock = 1024;
/// The bytes of the widest load or store.
constexpr int kWidestAccess = 16;

/// What schedules and the cost model know of a GPU. The defaults describe an H100, which the
/// emulator stands in for.
struct DeviceProperties {
  int architecture = 90;  ///< 10 × major + minor compute capability
  int multiprocessors = 132;
  int largest_cluster = 16;
  int64_t max_blocks = 2147483647;
  int64_t shared_bytes_per_block = 232448;
  double cycles_per_us = 1700;
  double bytes_per_us = 3.0e6;
  // Only settings change these:
  int max_threads = kMostThreadsOfBlock;  ///< a power of two
  /// Larger grids are folded into so many blocks, which therefore cannot wait for each other.
  std::optional<int64_t> block_cap;
  bool swizzles = true;
  bool copies_boxes = true;    ///< for warpgroups, with the copy engine
  bool has_warpgroups = true;  ///< `wgmma`, which no later architecture has

  bool has_async_copies() const { return architecture >= 80; }
  /// Whether a kernel can start before the one in front of it has ended.
  bool has_dependent_launch() const { return architecture >= 90; }
};

std::ostream& operator<<(std::ostream& out, const DeviceProperties& device);

struct Settings;

/// `device` with no more than the `max_` settings allow, so that the schedules for older GPUs can
/// run on a newer one.
DeviceProperties limited(DeviceProperties device, const Settings& settings);

}  // namespace jitfuse
