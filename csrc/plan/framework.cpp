#include "plan/framework.h"

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include "eager/dtypes.h"
#include "eager/graph_pool.h"
#include "support/error.h"

namespace jitfuse {
namespace {

using runtime::LibraryStep;

/// A library step with the sizes of one call.
class Call {
 public:
  Call(const LibraryStep& step, std::span<const int64_t> registers, c10::Device device,
       bool is_recorded = false)
      : step_(step), registers_(registers), device_(device), is_recorded_(is_recorded) {}

  /// The memory of each wanted result, which is laid out as the step says.
  std::vector<c10::DataPtr> run(std::span<void* const> buffers) const {
    const c10::InferenceMode versioned(false);  // so that a backend can be asked about training
    const at::NoGradGuard untracked;
    const c10::impl::ExcludeDispatchKeyGuard plain(
        c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
    try {
      Tensors results = compute(buffers);
      std::vector<c10::DataPtr> memory;
      for (const auto& [number, described] : step_.results) {
        memory.push_back(memory_of(std::move(results.at(number)), described));
      }
      return memory;
    } catch (const c10::OutOfMemoryError&) {
      throw;
    } catch (const c10::Error& error) {
      give_up(error.what_without_backtrace());
    } catch (const std::exception& error) {
      give_up(error.what());
    }
  }

  size_t bytes_of(const LibraryStep::Tensor& dense) const {
    return c10::multiply_integers(gather(dense.sizes, registers_)) * bytes(dense.dtype);
  }

 private:
  /// While a graph is recorded, the error may be the capture's.
  [[noreturn]] void give_up(const char* error) const {
    const auto* foreign = std::get_if<ir::Foreign>(&step_.routine.kind);
    if (foreign != nullptr && foreign->is_guess && !is_recorded_) {
      throw WrongGuess(error);
    }
    fail("a library step failed: ", error);
  }

  at::TensorOptions options_of(const LibraryStep::Tensor& described) const {
    return at::TensorOptions(device_).dtype(scalar_type_of(described.dtype));
  }

  Tensors compute(std::span<void* const> buffers) const {
    Tensors operands;
    operands.reserve(step_.operands.size());
    for (const LibraryStep::Tensor& each : step_.operands) {
      const Numbers sizes = gather(each.sizes, registers_);
      const Numbers strides = gather(each.strides, registers_);
      operands.push_back(at::for_blob(static_cast<char*>(buffers[each.buffer]) +
                                          registers_[each.offset] * bytes(each.dtype),
                                      sizes)
                             .strides(completed(strides, sizes))
                             .options(options_of(each))
                             .target_device(device_)
                             .make_tensor());
    }
    Wanted wanted;
    for (const auto& [number, described] : step_.results) {
      wanted.insert(number);
    }
    if (const auto& strides = step_.results[0].second.strides;
        std::holds_alternative<ir::Matmul>(step_.routine.kind) && operands.size() == 2 &&
        registers_[strides.back()] > 1) {
      return {run_routine(step_.routine, {operands[1].mT(), operands[0].mT()}, wanted)[0].mT()};
    }
    return run_routine(step_.routine, operands, wanted,
                       gather(step_.results[0].second.sizes, registers_));
  }

  /// An axis of size 1 has no stride in the IR, but ATen reads a memory format from it. It gets the
  /// one that it would have in the layout of the result.
  Numbers completed(Numbers strides, const Numbers& sizes) const {
    const Numbers model = gather(step_.results[0].second.strides, registers_);
    const bool channels_last = std::holds_alternative<ir::Convolution>(step_.routine.kind) &&
                               model[1] == 1 && model.back() > 1;
    int64_t next = 1;
    const auto visit = [&](size_t axis) {
      strides[axis] = sizes[axis] == 1 ? next : strides[axis];
      next = std::max(next, strides[axis] * sizes[axis]);
    };
    if (channels_last) {
      visit(1);
    }
    for (size_t axis = sizes.size(); axis-- > 0;) {
      if (axis != 1 || !channels_last) {
        visit(axis);
      }
    }
    return strides;
  }

  c10::DataPtr memory_of(at::Tensor result, const LibraryStep::Tensor& described) const {
    const Numbers sizes = gather(described.sizes, registers_);
    const Numbers strides = gather(described.strides, registers_);
    ensure(result.sizes() == c10::IntArrayRef(sizes) &&
               result.dtype() == scalar_type_of(described.dtype),
           "it has given a ", result.toString(),
           " of other sizes or another dtype than were planned");
    bool fits = result.storage_offset() == 0 && result.use_count() == 1 &&
                result.storage().use_count() == 1;
    for (int64_t axis = 0; axis < result.dim(); ++axis) {
      fits = fits && (sizes[axis] == 1 || strides[axis] == result.stride(axis));
    }
    if (!fits) {
      result = at::empty_strided(sizes, strides, options_of(described)).copy_(result);
    }
    return result.storage().set_data_ptr(c10::DataPtr(nullptr, device_));
  }

  const LibraryStep& step_;
  std::span<const int64_t> registers_;
  c10::Device device_;
  bool is_recorded_;
};

class GpuReservation : public runtime::Reservation {
 public:
  GpuReservation(c10::Device device, const device::Target& target, bool uses_blas,
                 const Settings& settings)
      : device_(device), in_pool_(device, target, uses_blas, settings), holdings_(device) {}

  void* allocate(int buffer, size_t bytes) override { return holdings_.allocate(buffer, bytes); }
  void release(int buffer) override { holdings_.release(buffer); }
  void end(device::CommandGraph& graph) override { graph.signal(in_pool_.event()); }
  std::shared_ptr<void> keeper() const override { return in_pool_.pool(); }

  void record(const LibraryStep& step, std::span<const int64_t> registers, std::span<void*> buffers,
              device::CommandGraph& graph) override {
    std::vector<c10::DataPtr> memory;
    graph.capture(
        [&] { memory = Call(step, registers, device_, /*is_recorded=*/true).run(buffers); },
        in_pool_.stream());
    for (size_t at = 0; at < memory.size(); ++at) {
      const int buffer = step.results[at].second.buffer;
      buffers[buffer] = holdings_.hold(buffer, std::move(memory[at]));
    }
  }

 private:
  c10::Device device_;
  InGraphPool in_pool_;
  Holdings holdings_;
};

/// The emulator's graphs call ATen again at each launch, and copy its results to the same places.
class EmulatedReservation : public runtime::Reservation {
 public:
  void* allocate(int buffer, size_t bytes) override { return holdings_->allocate(buffer, bytes); }
  void release(int /*buffer*/) override {}
  std::shared_ptr<void> keeper() const override { return holdings_; }

  void record(const LibraryStep& step, std::span<const int64_t> registers, std::span<void*> buffers,
              device::CommandGraph& graph) override {
    for (const auto& [number, result] : step.results) {
      buffers[result.buffer] =
          allocate(result.buffer, Call(step, registers, c10::kCPU).bytes_of(result));
    }
    graph.capture(
        [&step, sizes = std::vector(registers.begin(), registers.end()),
         places = std::vector(buffers.begin(), buffers.end())] {
          const Call call(step, sizes, c10::kCPU);
          const std::vector<c10::DataPtr> memory = call.run(places);
          for (size_t at = 0; at < memory.size(); ++at) {
            const LibraryStep::Tensor& result = step.results[at].second;
            std::memcpy(places[result.buffer], memory[at].get(), call.bytes_of(result));
          }
        },
        nullptr);
  }

 private:
  std::shared_ptr<Holdings> holdings_ = std::make_shared<Holdings>(c10::kCPU);
};

}  // namespace

void* Holdings::hold(int buffer, c10::DataPtr memory) {
  release(buffer);
  return held_.emplace_back(buffer, std::move(memory)).second.get();
}

void Holdings::release(int buffer) {
  auto* const found =
      std::ranges::find_if(held_, [&](const auto& each) { return each.first == buffer; });
  if (found != held_.end()) {
    std::swap(*found, held_.back());
    held_.pop_back();
  }
}

const c10::Storage* TorchFramework::storage_of(int buffer) const {
  const auto own = std::ranges::find(plan_.allocations, buffer, &step::Allocate::buffer);
  return own != plan_.allocations.end() ? &frame_[own->result].toTensor().storage() : nullptr;
}

void* TorchFramework::provide(int buffer) {
  const c10::Storage& storage = *storage_of(buffer);
  if (storage.data() == nullptr) {
    storage.set_data_ptr_noswap(storage.allocator()->allocate(storage.nbytes()));
  }
  return storage.mutable_data();
}

bool TorchFramework::let_go(int buffer) {
  const auto saved = plan_.expendable.find(buffer);
  if (saved == plan_.expendable.end()) {
    return false;
  }
  IValue& value = frame_[saved->second];
  if (value.toTensor().use_count() > 1 || value.toTensor().storage().use_count() > 1) {
    return false;
  }
  value = IValue();
  return true;
}

void TorchFramework::call(const LibraryStep& step, std::span<const int64_t> registers,
                          std::span<void*> buffers) {
  std::vector<c10::DataPtr> memory = Call(step, registers, plan_.device).run(buffers);
  for (size_t at = 0; at < memory.size(); ++at) {
    const int buffer = step.results[at].second.buffer;
    buffers[buffer] = memory[at].get();
    if (const c10::Storage* own = storage_of(buffer)) {
      own->set_data_ptr_noswap(std::move(memory[at]));
    } else {
      holdings_.hold(buffer, std::move(memory[at]));
    }
  }
}

std::unique_ptr<runtime::Reservation> TorchFramework::reserve(const device::Target& target,
                                                              bool only_convolutions,
                                                              int64_t largest) {
  if (plan_.device.is_cpu()) {
    return std::make_unique<EmulatedReservation>();
  }
  auto reservation = std::make_unique<GpuReservation>(
      plan_.device, target, !only_convolutions || !at::globalContext().userEnabledCuDNN(),
      settings_);
  // Between these sizes PyTorch's allocator would take 20 MB, unless it has a block to split.
  constexpr int64_t kSmall = 1 << 20;
  constexpr int64_t kExact = 10 << 20;
  if (kSmall < largest && largest < kExact) {
    reservation->allocate(0, kExact);
    reservation->release(0);
  }
  return reservation;
}

}  // namespace jitfuse
