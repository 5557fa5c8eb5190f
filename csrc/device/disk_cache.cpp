// A file is a line with the format's version and a checksum of the rest, the key, and the result.

#include "device/disk_cache.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <iomanip>
#include <regex>

#include "support/error.h"
#include "support/hash.h"
#include "support/process.h"

namespace jitfuse::device {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;

std::string hex(uint64_t number) { return str(std::hex, std::setw(16), std::setfill('0'), number); }

/// Many systems give each user a group of their own, and let groups write by default.
bool is_own_group(gid_t id) {
  std::array<std::array<char, 4096>, 2> room{};
  passwd user{};
  group members{};
  passwd* has_user = nullptr;
  group* has_group = nullptr;
  getpwuid_r(geteuid(), &user, room[0].data(), room[0].size(), &has_user);
  getgrgid_r(id, &members, room[1].data(), room[1].size(), &has_group);
  return has_user != nullptr && has_group != nullptr && user.pw_gid == id &&
         members.gr_mem[0] == nullptr && std::string_view(user.pw_name) == members.gr_name;
}

/// Whether nobody but this user and root can write to it.
bool is_private(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & S_IWOTH) == 0 &&
         ((status.st_mode & S_IWGRP) == 0 || is_own_group(status.st_gid));
}

/// It is checked once it is open, since a folder above it may be renamed by others.
std::string read_if_private(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat status{};
  std::string bytes;
  if (descriptor >= 0 && fstat(descriptor, &status) == 0 && is_private(status)) {
    bytes.resize(status.st_size);
    bytes.resize(std::max<ssize_t>(read(descriptor, bytes.data(), bytes.size()), 0));
  }
  close(descriptor);
  return bytes;
}

std::string heading(size_t key_bytes, std::string_view rest) {
  return str("jitfuse kernel ", kVersion, ' ', key_bytes, ' ', hex(hash_of(rest)), '\n');
}

}  // namespace

DiskCache DiskCache::of(const Settings& settings, bool or_default) {
  fs::path folder = settings.cache_dir;
  if (folder.empty() && or_default && !settings.user_cache.empty()) {
    folder = settings.user_cache / "jitfuse/kernels";
  }
  return {settings.no_cache ? "" : folder, std::min(settings.cache_mb, INT64_MAX >> 20) << 20};
}

std::optional<std::string> DiskCache::refusal() const {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || is_private(status)) {
    return std::nullopt;
  }
  return str("other users can write to ", folder.string(),
             ", so it is not used as the kernel cache; make it yours alone, or name another in "
             "JITFUSE_CACHE_DIR");
}

fs::path DiskCache::file_for(const std::string& key) const {
  return folder / (hex(hash_of(key)) + ".kernel");
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  const std::string whole = folder.empty() ? "" : read_if_private(file_for(key));
  const size_t start = whole.find('\n') + 1;
  const std::string_view rest = std::string_view(whole).substr(start);
  if (!rest.starts_with(key) || whole.compare(0, start, heading(key.size(), rest)) != 0) {
    return std::nullopt;
  }
  std::error_code ignored;
  fs::last_write_time(file_for(key), fs::file_time_type::clock::now(), ignored);
  return std::string(rest.substr(key.size()));
}

void DiskCache::keep(const std::string& key, const std::string& result) const {
  // Listing the folder takes long, so a process does that at its first write, and then whenever it
  // has written a sixteenth of the bound.
  static std::atomic<int64_t> unchecked = INT64_MAX / 2;
  std::error_code error;
  if (folder.empty()) {
    return;
  }
  constexpr fs::perms kShared = fs::perms::group_write | fs::perms::others_write;
  if (fs::create_directories(folder, error)) {
    fs::permissions(folder, kShared, fs::perm_options::remove, error);
  }
  const std::string rest = key + result;
  try {
    write_file(file_for(key), heading(key.size(), rest) + rest);
  } catch (const Failure&) {
    return;
  }
  fs::permissions(file_for(key), kShared, fs::perm_options::remove, error);
  unchecked += std::ssize(rest);
  if (const int64_t slack = most_bytes / 16; unchecked > slack) {
    unchecked = 0;
    trim(most_bytes - slack);
  }
}

DiskCache::Usage DiskCache::trim(int64_t most) const {
  const std::regex ours(R"([0-9a-f]{16}\.kernel(\.\d+\.\d+\.partial)?)");
  std::vector<std::tuple<fs::file_time_type, int64_t, fs::path>> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); !error && at != fs::directory_iterator();
       at.increment(error)) {
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(at->file_size(gone));
    if (!gone && std::regex_match(at->path().filename().string(), ours)) {
      files.emplace_back(at->last_write_time(gone), bytes, at->path());
    }
  }
  std::ranges::sort(files, std::greater<>());
  Usage usage;
  bool is_full = most == 0;
  for (const auto& [time, bytes, path] : files) {
    is_full = is_full || usage.bytes + bytes > most;
    if (!is_full || !fs::remove(path, error)) {
      usage.kernels += path.extension() == ".kernel" ? 1 : 0;
      usage.bytes += bytes;
    }
  }
  return usage;
}

}  // namespace jitfuse::device
