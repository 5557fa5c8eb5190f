// Other programs, and files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "support/noncopyable.h"

namespace jitfuse {

/// A new folder in `parent` whose name begins with `stem`.
std::filesystem::path make_unique_folder(const std::filesystem::path& parent,
                                         const std::string& stem);

class ScratchFolder : Noncopyable {
 public:
  ScratchFolder() : path_(make_unique_folder(std::filesystem::temp_directory_path(), "jitfuse")) {}
  ~ScratchFolder();

  std::string file(const std::string& name) const { return (path_ / name).string(); }

 private:
  std::filesystem::path path_;
};

std::optional<std::string> read_file(const std::filesystem::path& path);

/// Others see either all of it or none. Fails with the reason.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Runs a program with no shell in between, and gives what it wrote. Fails with that unless it
/// succeeds. Messages call it `what`, and give the `advice` if it cannot be started.
std::string run_program(std::vector<std::string> command, const std::string& what,
                        const std::string& advice);

}  // namespace jitfuse
