#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>

#include "codegen/embedded.h"
#include "runtime/compiler.h"
#include "runtime/fibers.h"
#include "runtime/library.h"
#include "runtime/target.h"
#include "support/error.h"
#include "support/settings.h"

namespace jitfuse::runtime {
namespace {

namespace fs = std::filesystem;

/// The twin of `EmulatedLaunch` in emulator_shim.cuh.
struct EmulatedLaunch {
  int64_t blocks;
  int64_t threads;
  int64_t together;
  int64_t shared_bytes;
  const void* const* arguments;
  const int64_t* lengths;
  void (*fault)(const char* what, int64_t parameter, int64_t index);
  void (*run)(int64_t fibers, void (*start)(void*, int64_t), void* context, int64_t* progress);
  void (*yield)();
  void (*assertion)(const char* message);
};

[[noreturn]] void fault(const char* what, int64_t parameter, int64_t index) {
  fail("the emulator caught ", what,
       parameter < 0 ? "" : str(" to element ", index, " of parameter ", parameter));
}

[[noreturn]] void assertion(const char* message) { throw DeviceAssertion(message); }

void run_threads(int64_t fibers, void (*start)(void*, int64_t), void* context, int64_t* progress) {
  run_fibers(fibers, [&](int64_t fiber) { start(context, fiber); }, *progress);
}

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = (fs::temp_directory_path() / "jitfuse-XXXXXX").string();
    if (mkdtemp(pattern.data()) == nullptr) {
      fail("cannot make the folder ", pattern, ": ", std::strerror(errno));
    }
    path_ = fs::absolute(pattern);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  std::string file(const std::string& name) const { return (path_ / name).string(); }

 private:
  fs::path path_;
};

/// Runs a program with no shell in between, and fails with what it wrote unless it succeeds.
void run(std::vector<std::string> command, const std::string& log) {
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
  ensure(error == 0, "the emulator cannot start the C++ compiler \"", command[0],
         "\" (JITFUSE_CXX names another): ", std::strerror(error));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) {
    std::ifstream output(log);
    fail("the emulator's C++ compiler \"", command[0], "\" failed:\n", output.rdbuf());
  }
}

class EmulatedFunction : public Function {
 public:
  explicit EmulatedFunction(const std::string& path)
      : entry_(Library("an emulated kernel", {path}).symbol<Entry>("jitfuse_entry")) {}

  void launch(const Launch& launch, std::span<const Argument> arguments,
              void* /*stream*/) const override {
    std::vector<const void*> pointers;
    std::vector<int64_t> lengths;
    for (const Argument& argument : arguments) {
      pointers.push_back(&argument);
      lengths.push_back(static_cast<int64_t>(argument[1]));
    }
    if (launch.workspace != nullptr) {
      std::memset(launch.workspace, 0xff, launch.workspace_bytes);
      std::memset(launch.workspace, 0, launch.counter_bytes);
    }
    const EmulatedLaunch emulated{
        launch.blocks,  launch.threads, launch.together, launch.shared_bytes, pointers.data(),
        lengths.data(), fault,          run_threads,     yield_fiber,         assertion};
    const std::lock_guard lock(mutex_);  // threadIdx is a global of the kernel's library
    entry_(&emulated);
  }

 private:
  using Entry = void (*)(const EmulatedLaunch*);
  Entry entry_;
  mutable std::mutex mutex_;
};

class EmulatedGraph : public CommandGraph {
 public:
  void add(const Launch& launch, std::span<const Argument> arguments) override {
    launches_.push_back(work_.size());
    work_.emplace_back();
    change(launches_.size() - 1, launch, arguments);
  }
  void add(const Copy& copy) override {
    copies_.push_back(work_.size());
    work_.emplace_back();
    change(copies_.size() - 1, copy);
  }
  void capture(std::function<void()> work, void* /*stream*/) override {
    work_.push_back(std::move(work));
  }
  void finish() override {}

  void change(size_t number, const Launch& launch, std::span<const Argument> arguments) override {
    work_[launches_[number]] = [launch, kept = std::vector(arguments.begin(), arguments.end())] {
      launch.function->launch(launch, kept, nullptr);
    };
  }
  void change(size_t number, const Copy& copy) override {
    work_[copies_[number]] = [copy] { std::memcpy(copy.to, copy.from, copy.bytes); };
  }

  void launch(void* /*stream*/) override {
    for (const auto& each : work_) {
      each();
    }
  }

 private:
  std::vector<std::function<void()>> work_;
  std::vector<size_t> launches_;
  std::vector<size_t> copies_;
};

class Emulator : public Target {
 public:
  Emulator() : Target(DeviceProperties{}) {}

  std::unique_ptr<CommandGraph> make_graph() const override {
    return std::make_unique<EmulatedGraph>();
  }

 private:
  std::unique_ptr<Function> compile(const std::string& name, const std::string& source) override {
    if (has_nvrtc_) {
      compile_with_nvrtc(source, properties().architecture);
    }
    const ScratchFolder folder;
    const std::string input = folder.file("kernel.cpp");
    const std::string output = folder.file("kernel.so");
    std::ofstream(input) << codegen::embedded_file("emulator_shim.cuh")
                         << codegen::embedded_file("emulator_threads.cuh") << source
                         << "extern \"C\" __attribute__((visibility(\"default\")))\n"
                         << "void jitfuse_entry(const EmulatedLaunch* launch) { emulate(" << name
                         << ", launch); }\n";
    run({text_setting("JITFUSE_CXX").value_or("c++"), "-std=c++17", "-Og", "-w", "-fPIC", "-shared",
         "-nostdlib", "-fvisibility=hidden", "-ffp-contract=off", "-fno-strict-aliasing", input,
         "-o", output},
        folder.file("log"));
    return std::make_unique<EmulatedFunction>(output);
  }

  bool has_nvrtc_ = !nvrtc_version().empty();
};

}  // namespace

Target& emulator() {
  static auto& instance = *new Emulator();
  return instance;
}

}  // namespace jitfuse::runtime
