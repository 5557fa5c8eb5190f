#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "support/device.h"

namespace jitfuse::runtime {

struct Launch {
  int64_t blocks = 0;
  int threads = 0;
  void** arguments = nullptr;
  const int64_t* lengths = nullptr;  ///< for each argument that is a buffer, its elements
  void* stream = nullptr;
  int cluster = 1;
  bool cooperative = false;  ///< blocks wait for each other, so all must be resident at once
  /// How many consecutive blocks have threads that wait for each other; 0 if no thread ever waits.
  int64_t together = 0;
  int64_t shared_bytes = 0;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
  int64_t counter_bytes = 0;  ///< at the start of the workspace; the launch zeroes them
};

/// A compiled kernel.
class Function {
 public:
  virtual ~Function() = default;
  virtual void launch(const Launch& launch) const = 0;
};

/// Where kernels run: one GPU, or the emulator. Targets and their functions live as long as the
/// process, because the driver may be gone when static destructors run.
class Target {
 public:
  virtual ~Target() = default;

  const DeviceProperties& properties() const { return properties_; }

  /// Whether work on `stream` is being recorded into a CUDA graph.
  virtual bool is_capturing(void* /*stream*/) const { return false; }

  /// The kernel `name` of `source`, which is compiled only the first time.
  const Function& function(const std::string& name, const std::string& source);

 protected:
  explicit Target(const DeviceProperties& properties) : properties_(properties) {}

 private:
  virtual std::unique_ptr<Function> compile(const std::string& name, const std::string& source) = 0;

  struct Entry {
    std::mutex compiling;
    std::unique_ptr<Function> function;
  };

  DeviceProperties properties_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> cache_;
};

Target& gpu(int index);

/// Compiles the same source with the host's C++ compiler (JITFUSE_CXX, or else `c++`) and runs it
/// on host memory, with fibers for threads. Outputs are poisoned first, and a stray or misaligned
/// access or a divergent barrier is a failure. If NVRTC is installed, it must accept the source
/// too.
Target& emulator();

}  // namespace jitfuse::runtime
