#include "eager/graph_pool.h"

#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/env.h>

#include <map>

#include "eager/internals.h"
#include "support/error.h"

namespace jitfuse {
namespace {

auto& allocator() { return **TorchCuda::get().allocator; }

class Pool : Noncopyable {
 public:
  explicit Pool(c10::DeviceIndex device) : device_(device), id_(TorchCuda::get().new_pool()) {
    allocator().createOrIncrefPool(device_, id_);
  }
  ~Pool() { allocator().releasePool(device_, id_); }

  /// While one lives, the allocations for a stream come from the pool.
  class Use : Noncopyable {
   public:
    Use(const Pool& pool, void* stream) : pool_(pool) {
      allocator().beginAllocateToPool(pool.device_, pool.id_,
                                      [stream](cudaStream_t each) { return each == stream; });
    }
    ~Use() {
      allocator().endAllocateToPool(pool_.device_, pool_.id_);
      allocator().releasePool(pool_.device_, pool_.id_);
    }

   private:
    const Pool& pool_;
  };

 private:
  c10::DeviceIndex device_;
  c10::MempoolId_t id_;
};

/// What stands in for one of the user's streams during captures. PyTorch keeps a cuBLAS workspace
/// for each stream until it is told to drop them all, and graphs go on using theirs after that.
struct Shadow {
  void* stream = nullptr;
  void* event = nullptr;
  Pool workspaces;
  std::weak_ptr<Pool> pool;
};

std::mutex& capturing() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace

struct InGraphPool::State {
  std::shared_ptr<void> pause =
      python_hooks().pause_threads ? python_hooks().pause_threads() : nullptr;
  std::lock_guard<std::mutex> lock{capturing()};
  const Shadow* shadow = nullptr;
  std::shared_ptr<Pool> pool;
  c10::OptionalStreamGuard on_stream;
  std::optional<Pool::Use> use;
};

InGraphPool::InGraphPool(c10::Device device, const device::Target& target, bool uses_blas,
                         const Settings& settings)
    : state_(std::make_unique<State>()) {
  static auto& shadows =
      *new std::map<std::pair<c10::DeviceIndex, c10::StreamId>, std::unique_ptr<Shadow>>();
  ensure(state_->pause || settings.capture,
         "another thread might synchronise the device during the capture, and JITFUSE_CAPTURE is "
         "not set");
  const TorchCuda& api = TorchCuda::get();
  ensure(allocator().name() == "native" && allocator().isEnabled() &&
             !c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING").value_or(false),
         "only PyTorch's own allocator has private pools, and only while it caches");
  std::unique_ptr<Shadow>& shadow = shadows[{
      device.index(), c10::impl::getDeviceGuardImpl(device.type())->getStream(device).id()}];
  if (!shadow) {
    shadow.reset(new Shadow{target.make_stream(), target.make_event(), Pool(device.index())});
  }
  state_->shadow = shadow.get();
  state_->pool = shadow->pool.lock();
  if (!state_->pool) {
    // Before it unmaps memory, the allocator waits only for the stream that it was allocated on.
    shadow->pool = state_->pool = {new Pool(device.index()),
                                   [&target, event = shadow->event](const Pool* pool) {
                                     target.wait(event);
                                     delete pool;
                                   }};
  }
  state_->on_stream.reset_stream(api.wrap_stream(shadow->stream, device.index()).unwrap());
  if (uses_blas) {
    const Pool::Use lasting(shadow->workspaces, shadow->stream);
    api.blas_handle(/*set_up=*/true);
    api.blas_workspace();
  }
  state_->use.emplace(*state_->pool, shadow->stream);
}

InGraphPool::~InGraphPool() = default;

void* InGraphPool::stream() const { return state_->shadow->stream; }

void* InGraphPool::event() const { return state_->shadow->event; }

std::shared_ptr<void> InGraphPool::pool() const { return state_->pool; }

}  // namespace jitfuse
