#include "support/device.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <stdexcept>

#include "support/debugging.h"
#include "support/settings.h"
#include "support/text.h"

namespace jitfuse {

std::ostream& operator<<(std::ostream& out, const DeviceProperties& device) {
  return out << "sm_" << device.architecture << ", " << device.multiprocessors
             << " multiprocessors; at most " << device.block_cap.value_or(device.max_blocks)
             << " blocks, " << device.max_threads << " threads, " << device.largest_cluster
             << " blocks to a cluster and " << device.shared_bytes_per_block << " shared bytes";
}

DeviceProperties limited_by_settings(DeviceProperties device) {
  const Debugging& settings = debugging();
  device.max_threads = static_cast<int>(std::bit_floor<uint64_t>(
      std::min<int64_t>(settings.max_threads.value_or(device.max_threads), device.max_threads)));
  device.block_cap = settings.max_blocks;
  device.largest_cluster = device.block_cap ? 1 : device.largest_cluster;
  device.swizzles = !settings.unswizzled;
  const auto text = text_setting("JITFUSE_MAX_ARCH");
  if (!text) {
    return device;
  }
  const char* const last = text->data() + text->size();
  const std::string word = lower_case(*text);
  const size_t prefix = word.starts_with("sm_") ? 3 : word.starts_with("sm") ? 2 : 0;
  int limit = 0;
  if (std::from_chars(text->data() + prefix, last, limit).ptr != last || limit < 75) {
    throw std::invalid_argument(
        str("JITFUSE_MAX_ARCH is \"", *text,
            "\", but must be an architecture from 75 on, such as 80 or sm_86"));
  }
  device.architecture = std::min(device.architecture, limit);
  if (limit < 90) {
    const int64_t kilobytes = limit < 80 ? 64 : limit == 80 ? 163 : 99;
    device.largest_cluster = 1;
    device.shared_bytes_per_block = std::min(device.shared_bytes_per_block, kilobytes * 1024);
  }
  return device;
}

}  // namespace jitfuse
