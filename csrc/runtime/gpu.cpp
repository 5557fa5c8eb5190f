#include <cuda.h>

#include <map>

#include "runtime/compiler.h"
#include "runtime/library.h"
#include "runtime/target.h"
#include "support/error.h"

namespace jitfuse::runtime {
namespace {

/// Every GPU with clusters can run so many blocks in one.
constexpr int kPortableCluster = 8;

struct Driver {
  Library library{"the CUDA driver", {"libcuda.so.1"}};
  JITFUSE_IMPORT(cuInit);
  JITFUSE_IMPORT(cuGetErrorName);
  JITFUSE_IMPORT(cuDeviceGet);
  JITFUSE_IMPORT(cuDeviceGetAttribute);
  JITFUSE_IMPORT(cuDevicePrimaryCtxRetain);
  JITFUSE_IMPORT(cuCtxGetCurrent);
  JITFUSE_IMPORT(cuCtxPushCurrent);
  JITFUSE_IMPORT(cuCtxPopCurrent);
  JITFUSE_IMPORT(cuModuleLoadData);
  JITFUSE_IMPORT(cuModuleGetFunction);
  JITFUSE_IMPORT(cuLaunchKernel);
  JITFUSE_IMPORT(cuLaunchKernelEx);
  JITFUSE_IMPORT(cuFuncSetAttribute);
  JITFUSE_IMPORT(cuMemsetD8Async);
  JITFUSE_IMPORT(cuStreamIsCapturing);
};

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

void check(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) {
    const char* name = nullptr;
    driver().cuGetErrorName(result, &name);
    fail(call, " failed with ", name != nullptr ? name : "an unknown error");
  }
}

/// A thread that has not used the CUDA runtime yet has no current context.
class ContextGuard {
 public:
  explicit ContextGuard(CUcontext context) {
    CUcontext current = nullptr;
    check(driver().cuCtxGetCurrent(&current), "cuCtxGetCurrent");
    pushed_ = current != context;
    if (pushed_) {
      check(driver().cuCtxPushCurrent(context), "cuCtxPushCurrent");
    }
  }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() {
    if (pushed_) {
      CUcontext popped = nullptr;
      driver().cuCtxPopCurrent(&popped);
    }
  }

 private:
  bool pushed_ = false;
};

class GpuFunction : public Function {
 public:
  GpuFunction(CUcontext context, const DeviceProperties& device, const std::string& image,
              const std::string& name)
      : context_(context) {
    const ContextGuard guard(context_);
    CUmodule module = nullptr;
    check(driver().cuModuleLoadData(&module, image.data()), "cuModuleLoadData");
    check(driver().cuModuleGetFunction(&function_, module, name.c_str()), "cuModuleGetFunction");
    check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                      static_cast<int>(device.shared_bytes_per_block)),
          "cuFuncSetAttribute");
    if (device.largest_cluster > kPortableCluster) {
      check(driver().cuFuncSetAttribute(function_,
                                        CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
            "cuFuncSetAttribute");
    }
  }

  void launch(const Launch& launch) const override {
    const ContextGuard guard(context_);
    auto* const stream = static_cast<CUstream>(launch.stream);
    const auto blocks = static_cast<unsigned>(launch.blocks);
    const auto threads = static_cast<unsigned>(launch.threads);
    const auto shared_bytes = static_cast<unsigned>(launch.shared_bytes);
    if (launch.counter_bytes > 0) {
      check(driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(launch.workspace), 0,
                                     launch.counter_bytes, stream),
            "cuMemsetD8Async");
    }
    if (launch.cluster == 1 && !launch.cooperative) {
      check(driver().cuLaunchKernel(function_, blocks, 1, 1, threads, 1, 1, shared_bytes, stream,
                                    launch.arguments, nullptr),
            "cuLaunchKernel");
      return;
    }
    CUlaunchAttribute attribute{};
    if (launch.cooperative) {
      attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
      attribute.value.cooperative = 1;
    } else {
      attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attribute.value.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
    }
    const CUlaunchConfig config{blocks, 1, 1, threads, 1, 1, shared_bytes, stream, &attribute, 1};
    check(driver().cuLaunchKernelEx(&config, function_, launch.arguments, nullptr),
          "cuLaunchKernelEx");
  }

 private:
  CUcontext context_;
  CUfunction function_ = nullptr;
};

DeviceProperties properties_of(CUdevice device) {
  const auto get = [&](CUdevice_attribute attribute) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, attribute, device), "cuDeviceGetAttribute");
    return value;
  };
  DeviceProperties properties;
  properties.architecture = 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  properties.multiprocessors = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  properties.shared_bytes_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  // Twice the portable size needs a data-centre GPU that is not partitioned.
  const bool whole = properties.architecture < 110 && properties.multiprocessors >= 100;
  properties.largest_cluster =
      get(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) == 0 ? 1 : kPortableCluster * (whole ? 2 : 1);
  properties.max_blocks = get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
  properties.cycles_per_us = get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1e3;
  // Two transfers a cycle, of which a copy reaches nine tenths. Integrated GPUs report no clock.
  if (const int kilohertz = get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE); kilohertz > 0) {
    properties.bytes_per_us =
        0.9 * 2 * (kilohertz / 1e3) * get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  }
  return properties;
}

class Gpu : public Target {
 public:
  explicit Gpu(CUdevice device) : Target(properties_of(device)) {
    check(driver().cuDevicePrimaryCtxRetain(&context_, device), "cuDevicePrimaryCtxRetain");
  }

  bool is_capturing(void* stream) const override {
    const ContextGuard guard(context_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status);
    return result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

 private:
  std::unique_ptr<Function> compile(const std::string& name, const std::string& source) override {
    return std::make_unique<GpuFunction>(
        context_, properties(), compile_with_nvrtc(source, properties().architecture), name);
  }

  CUcontext context_ = nullptr;
};

}  // namespace

Target& gpu(int index) {
  static std::mutex mutex;
  static auto& gpus = *new std::map<int, Gpu>();
  const std::lock_guard lock(mutex);
  CUdevice device = 0;
  check(driver().cuInit(0), "cuInit");
  check(driver().cuDeviceGet(&device, index), "cuDeviceGet");
  return gpus.try_emplace(index, device).first->second;
}

}  // namespace jitfuse::runtime
