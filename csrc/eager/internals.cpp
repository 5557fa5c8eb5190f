#include "eager/internals.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "device/shared_library.h"
#include "support/process.h"
#include "support/torch_release.h"

namespace jitfuse {

const TorchCuda& TorchCuda::get() {
  static const TorchCuda loaded = [] {
    const device::SharedLibrary library("PyTorch's CUDA library", {"libtorch_cuda.so"});
    const auto load = [&]<class Pointer>(Pointer& to, const char* name) {
      to = library.symbol<Pointer>(name);
    };
    TorchCuda api{};
    load(api.allocator, "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
    load(api.advance_generator, "_ZN2at17CUDAGeneratorImpl17philox_cuda_stateEm");
    load(api.wrap_stream, "_ZN3c104cuda21getStreamFromExternalEP11CUstream_sta");
    load(api.new_pool, "_ZN2at4cuda17graph_pool_handleEv");
    load(api.blas_handle, torch_since(2, 16) ? "_ZN2at4cuda24getCurrentCUDABlasHandleEb"
                                             : "_ZN2at4cuda24getCurrentCUDABlasHandleEv");
    load(api.blas_workspace, "_ZN2at4cuda22getCUDABlasLtWorkspaceEv");
    return api;
  }();
  return loaded;
}

bool is_pytorchs(const SourceLine& line) {
  return line.file.find("/torch/nn/") != std::string::npos ||
         line.file.ends_with("/torch/functional.py");
}

bool is_builtin(const SourceLine& line) { return line.function.starts_with("\ndef mul(a : "); }

PythonHooks& python_hooks() {
  static PythonHooks hooks;
  return hooks;
}

std::vector<int64_t> other_threads() {
  std::vector<int64_t> threads;
  for (const auto& each : std::filesystem::directory_iterator("/proc/self/task")) {
    threads.push_back(std::stoll(each.path().filename()));
  }
  std::erase(threads, gettid());
  return threads;
}

void wait_until_asleep(const std::vector<int64_t>& threads) {
  const auto runs = [](int64_t thread) {
    const std::string status = read_file(str("/proc/self/task/", thread, "/stat")).value_or("");
    const size_t name_end = status.rfind(')');
    return name_end != std::string::npos && status.compare(name_end, 3, ") R") == 0;
  };
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  while (std::ranges::any_of(threads, runs) && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace jitfuse
