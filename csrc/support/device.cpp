#include "support/device.h"

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include "support/settings.h"
#include "support/text.h"

namespace jitfuse {

DeviceProperties limited_by_settings(DeviceProperties device) {
  const auto text = text_setting("JITFUSE_MAX_ARCH");
  if (!text) {
    return device;
  }
  const char* const last = text->data() + text->size();
  int limit = 0;
  if (std::from_chars(text->data() + (text->starts_with("sm_") ? 3 : 0), last, limit).ptr != last ||
      limit < 75) {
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
