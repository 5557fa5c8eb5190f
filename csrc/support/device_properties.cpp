#include "support/device_properties.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <ostream>

#include "support/settings.h"

namespace jitfuse {

std::ostream& operator<<(std::ostream& out, const DeviceProperties& device) {
  return out << "sm_" << device.architecture << ", " << device.multiprocessors
             << " multiprocessors; at most " << device.block_cap.value_or(device.max_blocks)
             << " blocks, " << device.max_threads << " threads, " << device.largest_cluster
             << " blocks to a cluster and " << device.shared_bytes_per_block << " shared bytes";
}

DeviceProperties limited(DeviceProperties device, const Settings& settings) {
  device.max_threads = static_cast<int>(std::bit_floor<uint64_t>(
      std::min<int64_t>(settings.max_threads.value_or(device.max_threads), device.max_threads)));
  device.block_cap = settings.max_blocks;
  device.largest_cluster = device.block_cap ? 1 : device.largest_cluster;
  device.swizzles = !settings.no_swizzle;
  const int64_t limit = settings.max_arch.value_or(INT_MAX);
  device.has_warpgroups = device.architecture == 90 && limit >= 90 && device.max_threads >= 512;
  device.architecture = static_cast<int>(std::min<int64_t>(device.architecture, limit));
  if (limit < 90) {
    const int64_t kilobytes = limit < 80 ? 64 : limit == 80 ? 163 : 99;
    device.largest_cluster = 1;
    device.shared_bytes_per_block = std::min(device.shared_bytes_per_block, kilobytes * 1024);
  }
  return device;
}

}  // namespace jitfuse
