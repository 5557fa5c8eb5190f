// Other programs and threads, and files.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace jitfuse {

/// A new folder in `parent` whose name begins with `stem`.
std::filesystem::path make_unique_folder(const std::filesystem::path& parent,
                                         const std::string& stem);

class ScratchFolder {
 public:
  ScratchFolder() : path_(make_unique_folder(std::filesystem::temp_directory_path(), "jitfuse")) {}
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::string file(const std::string& name) const { return (path_ / name).string(); }

 private:
  std::filesystem::path path_;
};

std::optional<std::string> read_file(const std::filesystem::path& path);

/// Others see either all of it or none. Fails with the reason.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// The ids of this process's threads, but for the calling one.
std::vector<int64_t> other_threads();

/// Returns once none of these threads of the process is running or ready to, or after `limit`.
void wait_until_asleep(const std::vector<int64_t>& threads, std::chrono::milliseconds limit);

/// Runs a program with no shell in between, and gives what it wrote. Fails with that unless it
/// succeeds. Messages call it `what`, and give the `advice` if it cannot be started.
std::string run_program(std::vector<std::string> command, const std::string& what,
                        const std::string& advice);

}  // namespace jitfuse
