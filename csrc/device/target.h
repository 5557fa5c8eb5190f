#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "device/nvrtc.h"
#include "support/device_properties.h"
#include "support/noncopyable.h"
#include "support/settings.h"

namespace jitfuse::device {

class Function;

/// The bytes of a kernel's argument, and zeros. For a buffer they are its address and its length.
using Argument = std::array<uint64_t, 3>;

/// Enough for any kernel whose parameters fit in 4 KB.
constexpr size_t kMostArguments = 1024;

/// Makes the buffer that is an `argument` a tensor of 16-bit elements, of which the copy engine
/// takes boxes of 64 by `lines`. The innermost axis comes first, and its stride is 1.
struct TensorMap {
  uint32_t argument = 0;
  uint32_t lines = 0;  ///< 0 if there is no such tensor
  uint32_t offset = 0;
  std::array<uint32_t, 4> extents{1, 1, 1, 1};
  std::array<uint32_t, 3> strides{};
  /// With `steps` it has images, and each line is from another window. Those begin from `first`
  /// behind an image's first element to `last` behind its last.
  std::array<int16_t, 2> first{};
  std::array<int16_t, 2> last{};
  std::array<uint16_t, 2> steps{};

  bool operator==(const TensorMap&) const = default;
};

/// All of a launch but its arguments.
struct Launch {
  const Function* function = nullptr;
  int64_t blocks = 0;
  int threads = 0;
  int cluster = 1;
  bool cooperative = false;   ///< blocks wait for each other, so all must be resident at once
  bool starts_early = false;  ///< it may be started before the kernel in front of it has ended
  /// How many consecutive blocks have threads that wait for each other; 0 if no thread ever waits.
  int64_t together = 0;
  int64_t shared_bytes = 0;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
  int64_t counter_bytes = 0;  ///< at the start of the workspace; the launch zeroes them
  std::array<TensorMap, 2> maps;

  bool operator==(const Launch&) const = default;
};

/// A compiled kernel.
class Function {
 public:
  virtual ~Function() = default;
  virtual void launch(const Launch& launch, std::span<const Argument> arguments,
                      void* stream) const = 0;
  /// Of each thread, if it runs on a GPU.
  virtual std::optional<int> registers() const { return std::nullopt; }

  std::string_view source;
};

struct Copy {
  void* to = nullptr;
  const void* from = nullptr;
  int64_t bytes = 0;

  bool operator==(const Copy&) const = default;
};

/// Work that is recorded once, in order, and then launched as a whole: a CUDA graph. Launches and
/// copies are numbered apart. Changing one does not affect what has been launched.
class CommandGraph {
 public:
  virtual ~CommandGraph() = default;
  virtual void add(const Launch& launch, std::span<const Argument> arguments) = 0;
  virtual void add(const Copy& copy) = 0;
  /// Adds what `work` does on `stream`. A GPU calls it once now, and the emulator at each launch.
  virtual void capture(std::function<void()> work, void* stream) = 0;
  /// Has `event` wait for all that is added so far.
  virtual void signal(void* /*event*/) {}
  /// After this, nothing can be added.
  virtual void finish() = 0;
  /// The function stays the same.
  virtual void change(size_t number, const Launch& launch, std::span<const Argument> arguments) = 0;
  virtual void change(size_t number, const Copy& copy) = 0;
  virtual void launch(void* stream) = 0;
};

/// A kernel to compile, and where to put it.
struct CompileJob {
  std::string name;
  std::string source;
  CompileOptions options;
  const Function** function = nullptr;
};

/// Where kernels run: one GPU, or the emulator. Targets and their functions live as long as the
/// process, because the driver may be gone when static destructors run.
class Target {
 public:
  virtual ~Target() = default;
  const DeviceProperties& properties() const { return properties_; }

  /// Throws an obstacle if this thread's work would not be ordered with the target's kernels.
  virtual void require_context() const {}

  /// Throws an obstacle if `stream` has only a part of the multiprocessors.
  virtual void require_whole_device(void* /*stream*/) const {}

  /// Whether work on `stream` is being recorded into a CUDA graph.
  virtual bool is_capturing(void* /*stream*/) const { return false; }

  /// Waits for `stream`, and fails if its work has.
  virtual void synchronize(void* /*stream*/) const {}

  virtual std::unique_ptr<CommandGraph> make_graph() const = 0;
  /// A stream that nobody else uses. It lives as long as the process.
  virtual void* make_stream() const { return nullptr; }
  /// The same for an event.
  virtual void* make_event() const { return nullptr; }
  /// Returns once the graphs that signal `event` have got that far. It does not fail.
  virtual void wait(void* /*event*/) const {}

  /// Compiles those of the kernels that are neither in memory nor in the disk cache, side by side.
  void compile(std::span<const CompileJob> jobs, const Settings& settings);
  /// Fills those that need no compiler and no waiting, and leaves the others in `jobs`.
  void take_cached(std::vector<CompileJob>& jobs, const Settings& settings);
  /// The hardware and its driver, for people.
  virtual std::string identity() const = 0;

 protected:
  explicit Target(const DeviceProperties& properties) : properties_(properties) {}

 private:
  /// All but the source that `build` depends on.
  virtual std::string recipe(const CompileJob& job) const = 0;
  virtual std::string build(const CompileJob& job) const = 0;
  virtual std::unique_ptr<Function> load(const std::string& name, const std::string& image) = 0;
  /// Whether it uses the disk cache without being told where.
  virtual bool caches_by_default() const = 0;

  struct Entry {
    std::mutex compiling;
    std::unique_ptr<Function> function;
  };
  struct Policy;

  void fill(std::span<const CompileJob> jobs, const Policy& policy);
  void fill(const CompileJob& job, const Policy& policy);
  std::unique_ptr<Function> obtain(const CompileJob& job, const Policy& policy);

  DeviceProperties properties_;
  std::once_flag introduced_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> cache_;
};

Target& gpu(int index);

/// Compiles the same source with the host's C++ compiler (JITFUSE_CXX, or else `c++`) and runs it
/// on host memory, with fibers for threads. Outputs are poisoned first, and a stray or misaligned
/// access or a divergent barrier is a failure. NVRTC, if installed, must accept the source too.
Target& emulator();

}  // namespace jitfuse::device
