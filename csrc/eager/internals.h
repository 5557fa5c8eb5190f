#pragma once

// What jitfuse relies on in PyTorch beyond its interface. tests/test_internals.py fails if a
// release changes one of these, or of the two that cannot live here: the hold on a function's
// executor in torchscript/executor.cpp, and the look into a checkpoint's hook in
// python/jitfuse/_checkpoint.py. This header needs nothing of PyTorch's.

#include <atomic>
#include <memory>
#include <vector>

#include "support/source_line.h"

namespace at {
struct PhiloxCudaState;
}
namespace c10 {
struct GeneratorImpl;
namespace cuda {
class CUDAStream;
namespace CUDACachingAllocator {
class CUDAAllocator;
}
}  // namespace cuda
}  // namespace c10

namespace jitfuse {

/// Symbols of libtorch_cuda. They are loaded by name, so that one build also runs without it.
struct TorchCuda {
  static const TorchCuda& get();

  at::PhiloxCudaState (*advance_generator)(c10::GeneratorImpl*, uint64_t increment);
  const std::atomic<c10::cuda::CUDACachingAllocator::CUDAAllocator*>* allocator;
  c10::cuda::CUDAStream (*wrap_stream)(void*, int8_t device);
  std::pair<unsigned long long, unsigned long long> (*new_pool)();
  void* (*blas_handle)(bool set_up);  ///< before 2.16 it has no parameter, which does no harm
  void* (*blas_workspace)();
};

/// Whether a line is in a layer or a function of PyTorch's, whose caller the user wants to see.
bool is_pytorchs(const SourceLine& line);
/// Whether it is in TorchScript's own text for `2 * x` and the like, which has no file's name.
bool is_builtin(const SourceLine& line);

/// The Python exception with which checkpointing ends a recomputation, from the hook that packs its
/// last tensor. TorchScript makes a RuntimeError of it.
constexpr std::string_view kCheckpointStop = "_StopRecomputationError";

/// What only the bindings can do. In a C++ host these stay null.
struct PythonHooks {
  /// After an error, throws the original if it was `kCheckpointStop`.
  void (*raise_checkpoint_stop)() = nullptr;
  /// CUDA lets no thread synchronise the device while another one captures. This keeps Python's
  /// threads from running while its result lives, which is null if it cannot.
  std::shared_ptr<void> (*pause_threads)() = nullptr;
};
PythonHooks& python_hooks();

/// The ids of this process's threads, but for the calling one.
std::vector<int64_t> other_threads();
/// PyTorch lets go of the GIL before it synchronises, and tells nobody. So this polls /proc until
/// none of these threads is running or ready to, or for 200 ms.
void wait_until_asleep(const std::vector<int64_t>& threads);

}  // namespace jitfuse
