#include "device/driver.h"

#include <bit>

#include "support/error.h"

namespace jitfuse::device {

const Driver& driver() {
  static const Driver loaded;
  return loaded;
}

void check(CUresult result, const char* call, std::string_view log) {
  if (result != CUDA_SUCCESS) {
    const char* name = nullptr;
    driver().cuGetErrorName(result, &name);
    const std::string message =
        str(call, " failed with ", name != nullptr ? name : "an unknown error",
            log.empty() ? "" : ":\n", log);
    if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE ||
        result == CUDA_ERROR_INVALID_CLUSTER_SIZE) {
      throw Failure::obstacle(message);
    }
    fail(message);
  }
}

ContextGuard::ContextGuard(CUcontext context) {
  CUcontext current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "cuCtxGetCurrent");
  pushed_ = current != context;
  if (pushed_) {
    check(driver().cuCtxPushCurrent(context), "cuCtxPushCurrent");
  }
}

ContextGuard::~ContextGuard() {  // NOLINT(bugprone-exception-escape): the driver is loaded
  if (pushed_) {
    CUcontext popped = nullptr;
    driver().cuCtxPopCurrent(&popped);
  }
}

GpuFunction::GpuFunction(CUcontext context, const DeviceProperties& device,
                         const std::string& image, const std::string& name)
    : context_(context) {
  const ContextGuard guard(context_);
  CUmodule module = nullptr;
  std::array<char, 4096> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size() - 1)};
  const CUresult loaded = driver().cuModuleLoadDataEx(&module, image.c_str(), options.size(),
                                                      options.data(), values.data());
  check(loaded, "cuModuleLoadDataEx", log.data());
  check(driver().cuModuleGetFunction(&function_, module, name.c_str()), "cuModuleGetFunction");
  int fixed_bytes = 0;  // which count towards the limit; an edited source may have some
  check(driver().cuFuncGetAttribute(&fixed_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_),
        "cuFuncGetAttribute");
  check(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    static_cast<int>(device.shared_bytes_per_block) - fixed_bytes),
        "cuFuncSetAttribute");
  if (device.largest_cluster > kPortableCluster) {
    check(driver().cuFuncSetAttribute(function_,
                                      CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
          "cuFuncSetAttribute");
  }
}

void GpuFunction::launch(const Launch& launch, std::span<const Argument> arguments,
                         void* stream) const {
  const ContextGuard guard(context_);
  auto* const queue = static_cast<CUstream>(stream);
  const auto blocks = static_cast<unsigned>(launch.blocks);
  const auto threads = static_cast<unsigned>(launch.threads);
  const auto shared_bytes = static_cast<unsigned>(launch.shared_bytes);
  if (launch.counter_bytes > 0) {
    check(driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(launch.workspace), 0,
                                   launch.counter_bytes, queue),
          "cuMemsetD8Async");
  }
  ArgumentPointers pointers(launch, arguments);
  if (auto attribute = attribute_of(launch)) {
    const CUlaunchConfig config{blocks, 1, 1, threads, 1, 1, shared_bytes, queue, &*attribute, 1};
    check(driver().cuLaunchKernelEx(&config, function_, pointers.get(), nullptr),
          "cuLaunchKernelEx");
  } else {
    check(driver().cuLaunchKernel(function_, blocks, 1, 1, threads, 1, 1, shared_bytes, queue,
                                  pointers.get(), nullptr),
          "cuLaunchKernel");
  }
}

std::optional<int> GpuFunction::registers() const {
  const ContextGuard guard(context_);
  int count = 0;
  const CUresult result =
      driver().cuFuncGetAttribute(&count, CU_FUNC_ATTRIBUTE_NUM_REGS, function_);
  return result == CUDA_SUCCESS ? std::optional(count) : std::nullopt;
}

namespace {

void encode(CUtensorMap& to, const TensorMap& map, uint64_t buffer) {
  constexpr cuuint64_t kElement = 2;
  constexpr cuuint32_t kLine = 64;
  void* const address = std::bit_cast<void*>(buffer + kElement * map.offset);
  std::array<cuuint64_t, 4> extents{};
  std::array<cuuint64_t, 3> strides{};
  std::ranges::copy(map.extents, extents.begin());
  std::ranges::transform(map.strides, strides.begin(), [](auto each) { return kElement * each; });
  if (map.steps[0] == 0) {
    check(driver().cuTensorMapEncodeTiled(
              &to, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, address, extents.data(), strides.data(),
              std::array<cuuint32_t, 3>{kLine, map.lines, 1}.data(),
              std::array<cuuint32_t, 3>{1, 1, 1}.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
              CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
              CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "cuTensorMapEncodeTiled");
    return;
  }
  const std::array<cuuint32_t, 4> steps{1, map.steps[0], map.steps[1], 1};
  check(driver().cuTensorMapEncodeIm2col(
            &to, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, address, extents.data(), strides.data(),
            std::array<int, 2>{map.first[0], map.first[1]}.data(),
            std::array<int, 2>{map.last[0], map.last[1]}.data(), kLine, map.lines, steps.data(),
            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "cuTensorMapEncodeIm2col");
}

}  // namespace

ArgumentPointers::ArgumentPointers(const Launch& launch, std::span<const Argument> arguments) {
  for (size_t at = 0; at < arguments.size(); ++at) {
    pointers_[at] = const_cast<Argument*>(&arguments[at]);
  }
  for (size_t at = 0; at < maps_.size() && launch.maps[at].lines > 0; ++at) {
    const TensorMap& map = launch.maps[at];
    encode(maps_[at], map, arguments[map.argument][0]);
    pointers_[map.argument] = &maps_[at];
  }
}

std::optional<CUlaunchAttribute> attribute_of(const Launch& launch) {
  if (launch.cluster == 1 && !launch.cooperative) {
    return std::nullopt;
  }
  CUlaunchAttribute attribute{};
  if (launch.cooperative) {
    attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attribute.value.cooperative = 1;
  } else {
    attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attribute.value.clusterDim = {static_cast<unsigned>(launch.cluster), 1, 1};
  }
  return attribute;
}

}  // namespace jitfuse::device
