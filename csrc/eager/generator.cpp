#include "eager/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/cuda/PhiloxCudaState.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>

#include <unordered_set>

#include "eager/internals.h"
#include "support/fork_and_exit.h"
#include "support/hash.h"

namespace jitfuse {
namespace {

at::PhiloxCudaState advance_on_gpu(const at::Generator& generator, uint64_t increment) {
  return TorchCuda::get().advance_generator(generator.unsafeGetGeneratorImpl(), increment);
}

/// Hashes of the states that kernels have drawn from. It keeps at least the latest so many.
class Drawn {
 public:
  static Drawn& get() {
    static auto& drawn = *new Drawn();  // threads may outlive static destructors
    return drawn;
  }

  void add(const std::vector<uint64_t>& states) {
    constexpr size_t kRemembered = 1 << 16;
    const BriefLock lock;
    if (newer_.size() >= kRemembered) {
      older_ = std::exchange(newer_, {});
    }
    newer_.insert(states.begin(), states.end());
    any = true;
  }

  bool has(const std::vector<uint64_t>& states) const {
    const BriefLock lock;
    return std::ranges::all_of(
        states, [&](uint64_t each) { return newer_.contains(each) || older_.contains(each); });
  }

  void remove(uint64_t state) {
    const BriefLock lock;
    newer_.erase(state);
    older_.erase(state);
  }

  std::atomic<bool> any = false;

 private:
  std::unordered_set<uint64_t> newer_;
  std::unordered_set<uint64_t> older_;
};

/// The generator's next so many states, whose lock must be held. On the CPU each is also the key
/// that a kernel gets. There are none during a capture.
std::vector<uint64_t> next_states(const at::Generator& generator, int64_t draws) {
  std::vector<uint64_t> states(draws);
  if (generator.device().is_cpu()) {
    at::mt19937 engine = generator.get<at::CPUGeneratorImpl>()->engine();
    std::ranges::generate(states, [&] {
      const uint64_t high = engine();
      return high << 32U | engine();
    });
    return states;
  }
  const at::PhiloxCudaState state = advance_on_gpu(generator, 0);
  for (int64_t at = 0; at < draws; ++at) {
    states[at] = mix(mix(generator.device().index(), state.seed_.val),
                     state.offset_.val + at * kOffsetPerDraw);
  }
  return state.captured_ ? std::vector<uint64_t>() : states;
}

std::vector<uint64_t> next_states(c10::Device device, int64_t draws) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::lock_guard lock(generator.mutex());
  return next_states(generator, draws);
}

}  // namespace

bool have_kernels_drawn() { return Drawn::get().any.load(std::memory_order_relaxed); }

bool did_kernels_draw(c10::Device device, int64_t draws) {
  return Drawn::get().has(next_states(device, draws));
}

void forget_next_draw(c10::Device device) {
  for (const uint64_t state : next_states(device, 1)) {
    Drawn::get().remove(state);
  }
}

RandomState reserve_draws(c10::Device device, int64_t draws) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::lock_guard lock(generator.mutex());
  Drawn::get().add(next_states(generator, draws));
  if (device.is_cpu()) {
    const at::Tensor keys = at::detail::empty_cpu({draws}, at::kLong);
    std::generate_n(keys.mutable_data_ptr<int64_t>(), draws,
                    [&] { return generator.get<at::CPUGeneratorImpl>()->random64(); });
    return {.words = keys};
  }
  const at::PhiloxCudaState state = advance_on_gpu(generator, draws * kOffsetPerDraw);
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

}  // namespace jitfuse
