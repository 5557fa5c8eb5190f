// The CUDA driver, which is loaded at its first use.
#pragma once

#include <cuda.h>

#include "device/shared_library.h"
#include "device/target.h"

namespace jitfuse::device {

/// Every GPU with clusters can run so many blocks in one.
constexpr int kPortableCluster = 8;

struct Driver {
  SharedLibrary library{"the CUDA driver", {"libcuda.so.1"}};
  JITFUSE_IMPORT(cuInit);
  JITFUSE_IMPORT(cuGetErrorName);
  JITFUSE_IMPORT(cuDriverGetVersion);
  JITFUSE_IMPORT(cuDeviceGet);
  JITFUSE_IMPORT(cuDeviceGetName);
  JITFUSE_IMPORT(cuDeviceGetAttribute);
  JITFUSE_IMPORT(cuDevicePrimaryCtxRetain);
  JITFUSE_IMPORT(cuCtxGetCurrent);
  JITFUSE_IMPORT(cuCtxPushCurrent);
  JITFUSE_IMPORT(cuCtxPopCurrent);
  JITFUSE_IMPORT(cuModuleLoadDataEx);
  JITFUSE_IMPORT(cuModuleGetFunction);
  JITFUSE_IMPORT(cuLaunchKernel);
  JITFUSE_IMPORT(cuLaunchKernelEx);
  JITFUSE_IMPORT(cuFuncGetAttribute);
  JITFUSE_IMPORT(cuFuncSetAttribute);
  JITFUSE_IMPORT(cuTensorMapEncodeTiled);
  JITFUSE_IMPORT(cuTensorMapEncodeIm2col);
  JITFUSE_IMPORT(cuMemsetD8Async);
  JITFUSE_IMPORT(cuStreamCreate);
  JITFUSE_IMPORT(cuStreamGetCtx);
  JITFUSE_IMPORT(cuStreamIsCapturing);
  JITFUSE_IMPORT(cuStreamSynchronize);
  JITFUSE_IMPORT(cuEventCreate);
  JITFUSE_IMPORT(cuEventSynchronize);
  JITFUSE_IMPORT(cuThreadExchangeStreamCaptureMode);
};

const Driver& driver();

/// Fails, with the error's name, unless the `call` has succeeded. A lack of memory, or of
/// multiprocessors on this stream, is an obstacle.
void check(CUresult result, const char* call, std::string_view log = {});

/// A thread that has not used the CUDA runtime yet has no current context.
class ContextGuard : Noncopyable {
 public:
  explicit ContextGuard(CUcontext context);
  ~ContextGuard();

 private:
  bool pushed_ = false;
};

/// While one lives, this thread's calls do not spoil a capture of the caller's, in the middle of
/// which a model may be collected.
class BesideCapture : Noncopyable {
 public:
  BesideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  ~BesideCapture() { exchange_(&mode_); }

 private:
  decltype(Driver::cuThreadExchangeStreamCaptureMode) exchange_ =
      driver().cuThreadExchangeStreamCaptureMode;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

class GpuFunction : public Function {
 public:
  GpuFunction(CUcontext context, const DeviceProperties& device, const std::string& image,
              const std::string& name);

  void launch(const Launch& launch, std::span<const Argument> arguments,
              void* stream) const override;
  std::optional<int> registers() const override;
  CUfunction handle() const { return function_; }

 private:
  CUcontext context_;
  CUfunction function_ = nullptr;
};

/// A kernel's arguments as the driver takes them.
class ArgumentPointers {
 public:
  ArgumentPointers(const Launch& launch, std::span<const Argument> arguments);

  void** get() { return pointers_.data(); }

 private:
  std::array<void*, kMostArguments> pointers_;  // left uninitialised, since this is the hot path
  std::array<CUtensorMap, 2> maps_;
};

/// What a launch in clusters, or a cooperative one, needs beyond its grid.
std::optional<CUlaunchAttribute> attribute_of(const Launch& launch);

std::unique_ptr<CommandGraph> make_cuda_graph(CUcontext context);

}  // namespace jitfuse::device
