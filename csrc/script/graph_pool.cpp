#include "script/graph_pool.h"

#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/env.h>

#include <map>

#include "runtime/library.h"
#include "script/backend.h"
#include "support/error.h"
#include "support/settings.h"
#include "support/torch_release.h"

namespace jitfuse::script {
namespace {

using Allocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;

/// What is needed from the half of PyTorch that is not linked.
struct TorchCuda {
  runtime::Library library{"PyTorch's CUDA library", {"libtorch_cuda.so"}};
  Allocator& allocator =
      **library.symbol<std::atomic<Allocator*>*>("_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  c10::cuda::CUDAStream (*wrap_stream)(void*, c10::DeviceIndex) =
      library.symbol<decltype(wrap_stream)>("_ZN3c104cuda21getStreamFromExternalEP11CUstream_sta");
  c10::MempoolId_t (*new_pool)() =
      library.symbol<decltype(new_pool)>("_ZN2at4cuda17graph_pool_handleEv");
  /// Before 2.16 it has no parameter, and the argument does no harm.
  void* (*blas_handle)(bool set_up) = library.symbol<decltype(blas_handle)>(
      torch_since(2, 16) ? "_ZN2at4cuda24getCurrentCUDABlasHandleEb"
                         : "_ZN2at4cuda24getCurrentCUDABlasHandleEv");
  void* (*blas_workspace)() =
      library.symbol<decltype(blas_workspace)>("_ZN2at4cuda22getCUDABlasLtWorkspaceEv");
};

const TorchCuda& torch_cuda() {
  static const TorchCuda loaded;
  return loaded;
}

class Pool {
 public:
  explicit Pool(c10::DeviceIndex device) : device_(device), id_(torch_cuda().new_pool()) {
    torch_cuda().allocator.createOrIncrefPool(device_, id_);
  }
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { torch_cuda().allocator.releasePool(device_, id_); }

  /// While one lives, the allocations for a stream come from the pool.
  class Use {
   public:
    Use(const Pool& pool, void* stream) : pool_(pool) {
      torch_cuda().allocator.beginAllocateToPool(
          pool.device_, pool.id_, [stream](cudaStream_t each) { return each == stream; });
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() {
      torch_cuda().allocator.endAllocateToPool(pool_.device_, pool_.id_);
      torch_cuda().allocator.releasePool(pool_.device_, pool_.id_);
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
  std::shared_ptr<void> pause = pause_other_threads();
  std::lock_guard<std::mutex> lock{capturing()};
  const Shadow* shadow = nullptr;
  std::shared_ptr<Pool> pool;
  c10::OptionalStreamGuard on_stream;
  std::optional<Pool::Use> use;
};

InGraphPool::InGraphPool(c10::Device device, const runtime::Target& target, bool uses_blas)
    : state_(std::make_unique<State>()) {
  static auto& shadows =
      *new std::map<std::pair<c10::DeviceIndex, c10::StreamId>, std::unique_ptr<Shadow>>();
  ensure(state_->pause || flag_setting("JITFUSE_CAPTURE"),
         "another thread might synchronise the device during the capture, and JITFUSE_CAPTURE is "
         "not set");
  const TorchCuda& api = torch_cuda();
  ensure(api.allocator.name() == "native" && api.allocator.isEnabled() &&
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

}  // namespace jitfuse::script
