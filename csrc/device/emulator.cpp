#include <atomic>
#include <cstring>

#include "codegen/preamble.h"
#include "device/fibers.h"
#include "device/nvrtc.h"
#include "device/shared_library.h"
#include "device/target.h"
#include "support/error.h"
#include "support/fork_and_exit.h"
#include "support/hash.h"
#include "support/process.h"
#include "support/settings.h"

namespace jitfuse::device {
namespace {

/// The twin of `EmulatedLaunch` in emulator_shim.cuh.
struct EmulatedLaunch {
  int64_t blocks;
  int64_t threads;
  int64_t together;
  int64_t shared_bytes;
  const void* const* arguments;
  const int64_t* lengths;
  const TensorMap* maps;
  void (*fault)(const char* what, int64_t parameter, int64_t index);
  void (*run)(int64_t fibers, void (*start)(void*, int64_t), void* context, int64_t* progress);
  void (*yield)();
  void (*assertion)(const char* message);
};

[[noreturn]] void fault(const char* what, int64_t parameter, int64_t index) {
  fail("the emulator caught ", what,
       parameter < 0 ? "" : str(" to element ", index, " of parameter ", parameter));
}

[[noreturn]] void assertion(const char* message) { throw Unrecoverable(message); }

void run_threads(int64_t fibers, void (*start)(void*, int64_t), void* context, int64_t* progress) {
  run_fibers(fibers, [&](int64_t fiber) { start(context, fiber); }, *progress);
}

class EmulatedFunction : public Function {
 public:
  explicit EmulatedFunction(const std::string& path)
      : entry_(SharedLibrary("an emulated kernel", {path}).symbol<Entry>("jitfuse_entry")) {}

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
    const EmulatedLaunch emulated{launch.blocks,       launch.threads,  launch.together,
                                  launch.shared_bytes, pointers.data(), lengths.data(),
                                  launch.maps.data(),  fault,           run_threads,
                                  yield_fiber,         assertion};
    const Compiling marked;              // a child must not inherit the lock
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
  std::string identity() const override { return "the emulator, which stands in for an H100"; }

  static std::vector<std::string> command() {
    return {process_settings().cxx,
            "-std=c++17",
            "-Og",
            "-w",
            "-fPIC",
            "-shared",
            "-nostdlib",
            "-fno-exceptions",
            "-fvisibility=hidden",
            "-ffp-contract=off",
            "-fno-strict-aliasing"};
  }

  std::string recipe(const CompileJob& /*job*/) const override {
    return str(join(command(), " "), ' ', hash_of(shim_), '\n');
  }

  std::string build(const CompileJob& job) const override {
    if (has_nvrtc_) {
      compile_with_nvrtc(job.source, properties().architecture, job.options);
    }
    const ScratchFolder folder;
    write_file(folder.file("kernel.cpp"),
               str(shim_, job.source, "\nextern \"C\" __attribute__((visibility(\"default\")))\n",
                   "void jitfuse_entry(const EmulatedLaunch* launch) { emulate(", job.name,
                   ", launch); }\n"));
    std::vector<std::string> words = command();
    words.insert(words.end(), {folder.file("kernel.cpp"), "-o", folder.file("kernel.so")});
    run_program(words, "the C++ compiler", "the emulator needs one, and JITFUSE_CXX names another");
    return read_file(folder.file("kernel.so")).value_or("");
  }

  std::unique_ptr<Function> load(const std::string& /*name*/, const std::string& image) override {
    const ScratchFolder folder;
    // A folder's random name can come again, and the loader would then give the earlier kernel.
    const std::string path = folder.file(str("kernel", loaded_++, ".so"));
    write_file(path, image);
    return std::make_unique<EmulatedFunction>(path);
  }

  bool caches_by_default() const override { return false; }

  std::string shim_ = str(codegen::embedded_file("emulator_shim.cuh"),
                          codegen::embedded_file("emulator_threads.cuh"),
                          codegen::embedded_file("emulator_tensor_cores.cuh"));

  bool has_nvrtc_ = !nvrtc_version().empty();
  std::atomic<int64_t> loaded_ = 0;
};

}  // namespace

Target& emulator() {
  static auto& instance = *new Emulator();
  return instance;
}

}  // namespace jitfuse::device
