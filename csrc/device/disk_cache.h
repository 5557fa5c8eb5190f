#pragma once

#include "support/settings.h"

namespace jitfuse::device {

/// Compiled kernels, one to a file, for any number of processes. Whatever is wrong with the folder
/// or with a file only makes a kernel compile again.
class DiskCache {
 public:
  /// JITFUSE_CACHE_DIR, or with `or_default` the user's cache folder; none under JITFUSE_NO_CACHE.
  static DiskCache of(const Settings& settings, bool or_default);

  /// Why the folder is not used, if another user could have put code there.
  std::optional<std::string> refusal() const;

  /// `key` is all that the result depends on.
  std::optional<std::string> find(const std::string& key) const;
  void keep(const std::string& key, const std::string& result) const;

  struct Usage {
    int64_t kernels = 0;
    int64_t bytes = 0;
  };
  /// Removes the files that were used longest ago until no more than `most` bytes are left. It
  /// touches no file that is not the cache's.
  Usage trim(int64_t most) const;

  std::filesystem::path folder;
  int64_t most_bytes = 0;

 private:
  std::filesystem::path file_for(const std::string& key) const;
};

}  // namespace jitfuse::device
