#include <map>

#include "device/driver.h"
#include "device/nvrtc.h"
#include "device/target.h"
#include "support/error.h"
#include "support/fork_and_exit.h"

namespace jitfuse::device {
namespace {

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
  explicit Gpu(CUdevice device) : Target(properties_of(device)), device_(device) {
    check(driver().cuDevicePrimaryCtxRetain(&context_, device), "cuDevicePrimaryCtxRetain");
  }

  /// PyTorch works in whichever context is current, and each has a default stream of its own.
  void require_context() const override {
    CUcontext current = nullptr;
    check(driver().cuCtxGetCurrent(&current), "cuCtxGetCurrent");
    if (current != nullptr && current != context_) {
      throw Failure::obstacle("the thread's CUDA context is not the device's primary one");
    }
  }

  /// The stream of a green context belongs to that, whichever context is current.
  void require_whole_device(void* stream) const override {
    const ContextGuard guard(context_);
    CUcontext own = nullptr;
    if (driver().cuStreamGetCtx(static_cast<CUstream>(stream), &own) == CUDA_SUCCESS &&
        own != context_) {
      throw Failure::obstacle(
          "a kernel needs the whole GPU, and the stream belongs to a part of it");
    }
  }

  bool is_capturing(void* stream) const override {
    const ContextGuard guard(context_);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = driver().cuStreamIsCapturing(static_cast<CUstream>(stream), &status);
    return result != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void synchronize(void* stream) const override {
    const ContextGuard guard(context_);
    check(driver().cuStreamSynchronize(static_cast<CUstream>(stream)), "cuStreamSynchronize");
  }

  std::unique_ptr<CommandGraph> make_graph() const override { return make_cuda_graph(context_); }

  void* make_stream() const override {
    const ContextGuard guard(context_);
    CUstream stream = nullptr;
    check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
    return stream;
  }

  void* make_event() const override {
    const ContextGuard guard(context_);
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    return event;
  }

  void wait(void* event) const override {
    const BesideCapture harmless;
    driver().cuEventSynchronize(static_cast<CUevent>(event));
  }

 private:
  std::string recipe(const CompileJob& job) const override {
    return nvrtc_recipe(properties().architecture, job.options);
  }

  std::string build(const CompileJob& job) const override {
    return compile_with_nvrtc(job.source, properties().architecture, job.options).image();
  }

  std::unique_ptr<Function> load(const std::string& name, const std::string& image) override {
    return std::make_unique<GpuFunction>(context_, properties(), image, name);
  }

  bool caches_by_default() const override { return true; }

  std::string identity() const override {
    std::array<char, 256> name{};
    int version = 0;
    check(driver().cuDeviceGetName(name.data(), name.size(), device_), "cuDeviceGetName");
    check(driver().cuDriverGetVersion(&version), "cuDriverGetVersion");
    return str("GPU ", device_, ": ", name.data(), ", driver for CUDA ", version / 1000, '.',
               version % 1000 / 10);
  }

  CUdevice device_;
  CUcontext context_ = nullptr;
};

}  // namespace

Target& gpu(int index) {
  static auto& gpus = *new std::map<int, Gpu>();
  CUdevice device = 0;
  check(driver().cuInit(0), "cuInit");
  check(driver().cuDeviceGet(&device, index), "cuDeviceGet");
  const BriefLock lock;
  return gpus.try_emplace(index, device).first->second;
}

}  // namespace jitfuse::device
