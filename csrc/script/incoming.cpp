#include "script/incoming.h"

// clang-format off: the first does not compile after the second
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/LegacyBatchedTensorImpl.h>
// clang-format on
#include <ATen/ops/stack.h>

#include "script/plan.h"

namespace jitfuse::script {
namespace {

/// The innermost `vmap` over a tensor, in either of PyTorch's two implementations.
struct Batch {
  at::Tensor members;  ///< along the first axis
  int64_t level = 0;
  bool legacy = false;

  static std::optional<Batch> of(const at::Tensor& tensor) {
    if (!tensor.defined()) {
      return std::nullopt;
    }
    if (const auto* batched = at::functorch::maybeGetBatchedImpl(tensor)) {
      return Batch{batched->value().movedim(batched->bdim(), 0), batched->level()};
    }
    const auto* batched = at::maybeGetBatchedImpl(tensor);
    if (batched == nullptr || batched->bdims().size() != 1) {
      return std::nullopt;
    }
    const at::BatchDim axis = batched->bdims()[0];
    return Batch{batched->value().movedim(axis.dim(), 0), axis.level(), true};
  }

  at::Tensor holding(const Tensors& others) const {
    return legacy ? at::addBatchDim(at::stack(others), level, 0)
                  : at::functorch::makeBatched(at::stack(others), 0, level);
  }
};

at::Tensor made_plain(at::Tensor gradient) {
  if (!gradient.defined() || (TensorKind::of(gradient).is_plain() && !gradient.is_conj())) {
    return gradient;
  }
  gradient = gradient.layout() != at::kStrided ? gradient.to_dense() : gradient;
  gradient = gradient._is_zerotensor() ? gradient.clone() : gradient.resolve_conj().resolve_neg();
  TORCH_CHECK(
      TensorKind::of(gradient).is_plain(),
      "jitfuse cannot run backward on a gradient that is a tensor subclass or a dual number (",
      gradient.key_set(), "); run the forward pass after jitfuse.disable()");
  return gradient;
}

}  // namespace

Tensors with_plain_gradients(Tensors gradients,
                             const std::function<Tensors(Tensors, bool)>& backward) {
  std::optional<Batch> batch;
  for (const at::Tensor& gradient : gradients) {
    if (auto own = Batch::of(gradient); own && (!batch || own->level > batch->level)) {
      batch = std::move(own);
    }
  }
  if (!batch) {
    std::ranges::transform(gradients, gradients.begin(), made_plain);
    return backward(std::move(gradients), true);
  }
  std::vector<Tensors> found;
  for (int64_t member = 0; member < batch->members.size(0); ++member) {
    Tensors one = gradients;
    for (at::Tensor& gradient : one) {
      if (const auto own = Batch::of(gradient); own && own->level == batch->level) {
        gradient = own->members.select(0, member);
      }
    }
    const Tensors results = with_plain_gradients(
        std::move(one),
        [&](Tensors plain, bool /*is_last*/) { return backward(std::move(plain), false); });
    found.resize(results.size());
    for (size_t at = 0; at < results.size(); ++at) {
      found[at].push_back(results[at]);
    }
  }
  Tensors results;
  for (const Tensors& members : found) {
    results.push_back(members[0].defined() ? batch->holding(members) : at::Tensor());
  }
  return results;
}

}  // namespace jitfuse::script
