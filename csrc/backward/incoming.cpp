#include "backward/incoming.h"

// clang-format off: the first does not compile after the second
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/LegacyBatchedTensorImpl.h>
// clang-format on
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_make_dual.h>
#include <ATen/ops/stack.h>

namespace jitfuse {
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
    const at::Tensor all = at::stack(others).narrow(0, 0, members.size(0));
    return legacy ? at::addBatchDim(all, level, 0) : at::functorch::makeBatched(all, 0, level);
  }
};

at::Tensor made_plain(at::Tensor gradient) {
  if (!gradient.defined() || (TensorKind::of(gradient).is_plain() && !gradient.is_conj())) {
    return gradient;
  }
  gradient = gradient.layout() != at::kStrided ? gradient.to_dense() : gradient;
  return gradient._is_zerotensor() ? gradient.clone() : gradient.resolve_conj().resolve_neg();
}

using Backward = std::function<Tensors(Tensors, bool)>;

Backward not_for_last_time(const Backward& backward) {
  return [&backward](Tensors plain, bool /*is_last*/) { return backward(std::move(plain), false); };
}

/// ATen gives the results' tangents, but no history. Backward is linear, so they have that of a
/// backward of the gradients' tangents.
Tensors with_tracked_tangents(Tensors gradients, const Backward& backward) {
  Tensors tangents;
  for (const at::Tensor& gradient : gradients) {
    tangents.push_back(gradient.defined() ? gradient._fw_grad(0) : at::Tensor());
  }
  const Tensors tracked = with_plain_gradients(std::move(tangents), not_for_last_time(backward));
  Tensors results = backward(std::move(gradients), true);
  for (size_t at = 0; at < results.size(); ++at) {
    if (tracked[at].defined() && results[at]._fw_grad(0).defined()) {
      const at::Tensor tangent =
          results[at]._fw_grad(0).detach().add(tracked[at].sub(tracked[at].detach()));
      results[at] = at::_make_dual(results[at]._fw_primal(0), tangent, 0);
    }
  }
  return results;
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
    const bool is_dual = std::ranges::any_of(gradients, &TensorKind::has_tangent, TensorKind::of);
    return is_dual && at::GradMode::is_enabled()
               ? with_tracked_tangents(std::move(gradients), backward)
               : backward(std::move(gradients), true);
  }
  // An empty batch gets one member of zeros, which shows what the results are like.
  const int64_t size = batch->members.size(0);
  std::vector<Tensors> found;
  for (int64_t member = 0; member < std::max<int64_t>(size, 1); ++member) {
    Tensors one = gradients;
    for (at::Tensor& gradient : one) {
      if (const auto own = Batch::of(gradient); own && own->level == batch->level) {
        gradient = size > 0 ? own->members.select(0, member) : own->members.sum(0);
      }
    }
    const Tensors results = with_plain_gradients(std::move(one), not_for_last_time(backward));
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

}  // namespace jitfuse
