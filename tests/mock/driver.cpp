// A CUDA driver with three GPUs that run nothing: an sm_80, an sm_90, and one newer than any NVRTC.
// A module works only in the context that loaded it, and MOCK_FAILS names a call that fails, or
// "memory".

#include <cuda.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

struct CUctx_st {
  int major;
  std::atomic<int> launches;
  std::atomic<int> ptx_modules;
};

namespace {

std::array<CUctx_st, 3> contexts{{{8}, {9}, {99}}};
thread_local std::vector<CUcontext> current;

bool fails(std::string_view call) {
  const char* name = std::getenv("MOCK_FAILS");
  return name != nullptr && call == name;
}

CUresult launch(CUfunction function) {
  if (current.empty() || reinterpret_cast<CUcontext>(function) != current.back()) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  current.back()->launches += fails("cuLaunchKernel") ? 0 : 1;
  return fails("cuLaunchKernel") ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES : CUDA_SUCCESS;
}

}  // namespace

extern "C" {

int mock_launches(int device) { return contexts[device].launches; }
int mock_ptx_modules(int device) { return contexts[device].ptx_modules; }
int mock_contexts_pushed() { return static_cast<int>(current.size()); }

CUresult cuInit(unsigned) { return fails("cuInit") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_NO_DEVICE        ? "CUDA_ERROR_NO_DEVICE"
          : error == CUDA_ERROR_INVALID_PTX    ? "CUDA_ERROR_INVALID_PTX"
          : error == CUDA_ERROR_INVALID_DEVICE ? "CUDA_ERROR_INVALID_DEVICE"
                                               : nullptr;
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return index >= 0 && index < std::ssize(contexts) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::snprintf(name, length, "mock");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? contexts[device].major
           : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? 0
                                                                       : 100;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current.empty() ? nullptr : current.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  current.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = current.back();
  current.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*,
                            void** values) {
  if (fails("memory")) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (fails("cuModuleLoadDataEx")) {
    std::snprintf(static_cast<char*>(values[0]), reinterpret_cast<size_t>(values[1]),
                  "the driver's log");
    return CUDA_ERROR_INVALID_PTX;
  }
  current.back()->ptx_modules += std::memcmp(image, "\177ELF", 4) != 0 ? 1 : 0;
  *module = reinterpret_cast<CUmodule>(current.back());
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream, void**, void**) {
  return launch(function);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig*, CUfunction function, void**, void**) {
  return launch(function);
}
CUresult cuTensorMapEncodeTiled(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                const cuuint64_t*, const cuuint64_t*, const cuuint32_t*,
                                const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  return CUDA_SUCCESS;
}
CUresult cuTensorMapEncodeIm2col(CUtensorMap*, CUtensorMapDataType, cuuint32_t, void*,
                                 const cuuint64_t*, const cuuint64_t*, const int*, const int*,
                                 cuuint32_t, cuuint32_t, const cuuint32_t*, CUtensorMapInterleave,
                                 CUtensorMapSwizzle, CUtensorMapL2promotion,
                                 CUtensorMapFloatOOBfill) {
  return CUDA_SUCCESS;
}
CUresult cuFuncGetAttribute(int*, CUfunction_attribute, CUfunction) { return CUDA_SUCCESS; }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }
CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream*, unsigned) { return CUDA_SUCCESS; }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus*) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = stream == nullptr ? current.back() : nullptr;  // any other is a green context's
  return CUDA_SUCCESS;
}
CUresult cuEventCreate(CUevent*, unsigned) { return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }
}
