#include "plan/coefficient_check.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ne.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace jitfuse {

HostWord CoefficientCheck::begin(const Frame& frame) const {
  const c10::impl::ExcludeDispatchKeyGuard plain(
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  const Tensors flat =
      c10::fmap(slots_, [&](int slot) { return in_memory_order(frame[slot].toTensor()); });
  at::Tensor differs = at::empty(values_.sizes(), values_.options().dtype(at::kLong));
  HostWord word(values_.device(), /*on_device=*/false);
  word.take(at::ne_out(differs, at::cat(flat), values_).sum());
  return word;
}

}  // namespace jitfuse
