#include "script/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/cuda/PhiloxCudaState.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>

#include "runtime/library.h"

namespace jitfuse::script {
namespace {

/// `CUDAGeneratorImpl::philox_cuda_state`, from the half of PyTorch that is not linked.
at::PhiloxCudaState advance_on_gpu(c10::GeneratorImpl* generator, uint64_t increment) {
  static const auto method =
      runtime::Library("PyTorch's CUDA library", {"libtorch_cuda.so"})
          .symbol<decltype(&advance_on_gpu)>("_ZN2at17CUDAGeneratorImpl17philox_cuda_stateEm");
  return method(generator, increment);
}

}  // namespace

RandomState reserve_draws(c10::Device device, int64_t draws) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::lock_guard lock(generator.mutex());
  if (device.is_cpu()) {
    return {static_cast<int64_t>(generator.get<at::CPUGeneratorImpl>()->random64())};
  }
  const at::PhiloxCudaState state =
      advance_on_gpu(generator.unsafeGetGeneratorImpl(), draws * kOffsetPerDraw);
  if (!state.captured_) {
    return {static_cast<int64_t>(state.seed_.val), static_cast<int64_t>(state.offset_.val)};
  }
  // A copy, because backward may be in another graph, which finds the generator further on.
  const auto word = [&](int64_t* address) {
    return at::for_blob(address, {1})
        .options(at::TensorOptions(device).dtype(at::kLong))
        .target_device(device)
        .make_tensor();
  };
  return {0, static_cast<int64_t>(state.offset_intragraph_),
          at::cat({word(state.seed_.ptr), word(state.offset_.ptr)})};
}

at::Generator private_generator(c10::Device device, uint64_t seed) {
  at::Generator generator = at::globalContext().defaultGenerator(device).clone();
  generator.set_current_seed(seed);
  return generator;
}

bool GeneratorRewind::has_moved() {
  const std::lock_guard lock(generator_.mutex());
  return !generator_.get_state().equal(state_);
}

GeneratorRewind::GeneratorRewind(c10::Device device)
    : generator_(at::globalContext().defaultGenerator(device)) {
  const std::lock_guard lock(generator_.mutex());
  state_ = generator_.get_state();
}

GeneratorRewind::~GeneratorRewind() {
  const std::lock_guard lock(generator_.mutex());
  generator_.set_state(state_);
}

}  // namespace jitfuse::script
