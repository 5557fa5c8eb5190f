#include "plan/coefficient_check.h"

#include <ATen/ops/cat.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "support/error.h"

namespace jitfuse {

auto CoefficientCheck::begin(const Frame& frame) const -> Pending {
  const c10::impl::ExcludeDispatchKeyGuard plain(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  const Tensors flat =
      c10::fmap(slots_, [&](int slot) { return in_memory_order(frame[slot].toTensor()); });
  return {at::cat(flat).ne(values_).any(), values_.device()};
}

CoefficientCheck::Pending::Pending(const at::Tensor& differs, c10::Device device)
    : differs_(differs.to(differs.options().device(at::kCPU), /*non_blocking=*/true)) {
  if (device.is_cuda()) {
    event_.emplace(device.type())
        .record(c10::impl::getDeviceGuardImpl(device.type())->getStream(device));
  }
}

void CoefficientCheck::Pending::require_equal() const {
  if (event_) {
    event_->synchronize();
  }
  if (*differs_.const_data_ptr<bool>()) {
    throw ChangedCoefficients();
  }
}

}  // namespace jitfuse
