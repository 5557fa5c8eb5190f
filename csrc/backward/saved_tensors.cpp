#include "backward/saved_tensors.h"

#include <ATen/core/grad_mode.h>

#include "eager/tensors.h"

namespace jitfuse {

void SavedTensors::add(const at::Tensor& tensor, bool itself) {
  const bool is_plain = TensorKind::of(tensor).is_plain();
  const bool as_it_is = !is_plain || (itself && !tensor.is_view() && !tensor.grad_fn());
  saved_.push_back({{as_it_is ? tensor : at::Tensor(tensor.tensor_data()), /*is_output=*/false},
                    at::DimVector(tensor.sizes()),
                    at::DimVector(tensor.strides()),
                    tensor.options(),
                    is_plain});
  are_plain_ = are_plain_ && is_plain;
}

at::Tensor SavedTensors::unpack(size_t at) {
  const std::lock_guard lock(mutex_);
  const auto& [variable, sizes, strides, options, is_plain] = saved_[at];
  at::Tensor tensor = variable.unpack();
  TORCH_CHECK(tensor.defined() && tensor.sizes() == c10::IntArrayRef(sizes),
              "a tensor that jitfuse saved for backward had the sizes ", c10::IntArrayRef(sizes),
              ", but has come back with others, from a saved-tensor hook or through `.data`");
  if (!is_plain) {
    return tensor;
  }
  const bool is_same = tensor.strides() == c10::IntArrayRef(strides) &&
                       tensor.dtype() == options.dtype() && tensor.device() == options.device();
  if (!is_same || !TensorKind::of(tensor).is_plain()) {
    const at::NoGradGuard untracked;
    return restrided(tensor, strides, options);
  }
  TORCH_CHECK(tensor.storage().nbytes() > 0 || tensor.numel() == 0,
              "the storage of a tensor that backward needs has been freed");
  return tensor;
}

void SavedTensors::release(size_t at) {
  const std::lock_guard lock(mutex_);
  saved_[at].variable.reset_data();
}

}  // namespace jitfuse
