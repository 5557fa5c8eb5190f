#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <random>

#include "support/error.h"

namespace jitfuse {

namespace fs = std::filesystem;

fs::path make_unique_folder(const fs::path& parent, const std::string& stem) {
  std::string pattern = (parent / (stem + "-XXXXXX")).string();
  if (mkdtemp(pattern.data()) == nullptr) {
    fail("cannot make the folder ", pattern, ": ", std::strerror(errno));
  }
  return fs::absolute(pattern);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::optional<std::string> read_file(const fs::path& path) {
  std::ifstream in(path, std::ios::binary);
  return in ? std::optional(str(in.rdbuf())) : std::nullopt;
}

void write_file(const fs::path& path, std::string_view bytes) {
  const fs::path partial =
      str(path.string(), ".", gettid(), ".", std::random_device()(), ".partial");
  std::ofstream out(partial, std::ios::binary);
  out << bytes;
  out.close();
  if (!out || std::rename(partial.c_str(), path.c_str()) != 0) {
    const int error = errno;
    std::remove(partial.c_str());
    fail("cannot write ", path.string(), ": ", std::strerror(error));
  }
}

std::string run_program(std::vector<std::string> command, const std::string& what,
                        const std::string& advice) {
  const ScratchFolder folder;
  const std::string log = folder.file("log");
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& word : command) {
    arguments.push_back(word.data());
  }
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  ensure(error == 0, "cannot start ", what, " \"", command[0], "\" (", advice,
         "): ", std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  std::string output = read_file(log).value_or("");
  ensure(status == 0, what, " \"", command[0], "\" failed:\n", output);
  return output;
}

}  // namespace jitfuse
