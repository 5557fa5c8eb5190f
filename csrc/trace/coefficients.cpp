#include "trace/coefficients.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include "trace/outputs.h"

namespace jitfuse {

const aten::Coefficients* CoefficientReader::read(const TensorRef& tensor) {
  if (!is_as_given(*tensor)) {
    return nullptr;
  }
  const auto [place, is_new] = known_.try_emplace(tensor);
  std::optional<aten::Coefficients>& found = place->second;
  if (is_new) {
    found = nonzeros_of(tensor);
  }
  return found ? &*found : nullptr;
}

std::optional<aten::Coefficients> CoefficientReader::nonzeros_of(const TensorRef& tensor) {
  constexpr int64_t kLongestAxis = 128;
  constexpr int64_t kFewestElements = 27;
  constexpr int64_t kMostElements = 1 << 22;
  constexpr int64_t kMostNonzeros = 1 << 15;
  const int slot = tensor->base ? tensor->base->slot : tensor->slot;
  const aten::Observed& seen = tensor->observed;
  const at::Tensor& owner = plan_[slot].value.toTensor();
  // A matrix is for a matmul, whose accesses are wide whichever way it is multiplied.
  if (!plan_[slot].is_state || tensor->on_host || owner.requires_grad() || owner.dim() < 3 ||
      owner.numel() < kFewestElements || span_of(owner) > kMostElements ||
      std::ranges::max(owner.sizes()) > kLongestAxis || seen.lazy || owner.is_neg() ||
      seen.dtype != tensor->memory->dtype || !is_floating(tensor->memory->dtype) ||
      is_reduced(tensor->memory->dtype) || c10::multiply_integers(seen.sizes) > owner.numel()) {
    return std::nullopt;
  }
  const at::NoGradGuard untracked;
  at::Tensor& copy = copies_[slot];
  if (!copy.defined()) {
    copy = in_memory_order(owner).to(at::kCPU, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
  }
  const at::Tensor view =
      copy.as_strided(seen.sizes, seen.strides, seen.storage_offset - owner.storage_offset());
  const at::Tensor positions = view.nonzero().contiguous();
  const at::Tensor numbers = view.masked_select(view.ne(0));
  if (numbers.numel() > std::min(kMostNonzeros, view.numel() / 3) || numbers.numel() == 0 ||
      !copy.isfinite().all().item<bool>()) {
    return std::nullopt;
  }
  aten::Coefficients found;
  for (int64_t at = 0; at < numbers.numel(); ++at) {
    const int64_t* first = positions.const_data_ptr<int64_t>() + at * view.dim();
    found.nonzeros.push_back({{first, first + view.dim()}, numbers.const_data_ptr<double>()[at]});
  }
  found.rely = [this, tensor, slot] {
    const aten::Tensor& base = tensor->base ? *tensor->base : *tensor;
    for (const auto* sizes : {&tensor->sizes, &tensor->strides, &base.sizes, &base.strides}) {
      std::ranges::for_each(*sizes, [&](const Size& size) { plan_.guards.pin(size); });
    }
    plan_.guards.pin(tensor->offset - base.offset);
    if (slots_.empty()) {
      plan_.add(step::ExpectNoCapture{plan_[slot].value.toTensor().device(),
                                      "its sparse coefficients to be unchanged"});
    }
    slots_.insert(slot);
  };
  return found;
}

std::optional<CoefficientCheck> CoefficientReader::check() const {
  if (slots_.empty()) {
    return std::nullopt;
  }
  const at::Tensor& model = plan_[*slots_.begin()].value.toTensor();
  Tensors flat;
  bool any_double = false;
  for (const int slot : slots_) {
    flat.push_back(copies_.at(slot));
    any_double = any_double || plan_[slot].value.toTensor().scalar_type() == at::kDouble;
  }
  return CoefficientCheck({slots_.begin(), slots_.end()},
                          at::cat(flat).to(model.device(), any_double ? at::kDouble : at::kFloat));
}

}  // namespace jitfuse
