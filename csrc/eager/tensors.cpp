#include "eager/tensors.h"

#include <ATen/Context.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/COW.h>
#include <torch/csrc/autograd/variable.h>

#include "device/target.h"
#include "eager/dtypes.h"

namespace jitfuse {

TensorKind TensorKind::of(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return {{}, c10::ScalarType::Undefined, c10::kCPU, 0, false, false};
  }
  const bool tracked = tensor.unsafeGetTensorImpl()->autograd_meta() != nullptr;
  return {tensor.key_set(),
          tensor.scalar_type(),
          tensor.device(),
          tensor.dim(),
          tracked && tensor.requires_grad(),
          tracked && tensor._fw_grad(0).defined()};
}

bool TensorKind::is_plain() const {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain{DispatchKey::CPU,
                                       DispatchKey::CUDA,
                                       DispatchKey::AutogradCPU,
                                       DispatchKey::AutogradCUDA,
                                       DispatchKey::AutocastCPU,
                                       DispatchKey::AutocastCUDA,
                                       DispatchKey::ADInplaceOrView,
                                       DispatchKey::Conjugate};
  return !keys.empty() && kPlain.isSupersetOf(keys) && !has_tangent;
}

bool is_shared_lazily(const at::Tensor& tensor) {
  return c10::impl::cow::is_cow_data_ptr(tensor.storage().data_ptr());
}

bool is_rewritable(const at::Tensor& tensor) {
  return !tensor.is_view() && !(tensor.requires_grad() && tensor.is_leaf());
}

void renew_view(const at::Tensor& view) {
  if (auto* meta = torch::autograd::impl::get_view_autograd_meta(view);
      meta && meta->has_bw_view()) {
    meta->set_attr_version(view._version());
  }
}

bool is_bare_leaf(const at::Tensor& tensor) {
  const auto* meta = torch::autograd::impl::get_autograd_meta(tensor);
  return tensor.is_leaf() && (meta == nullptr || meta->hooks_.empty());
}

c10::Allocator* allocator_of(c10::Device device) {
  return device.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                          : c10::GetCPUAllocator();
}

void* current_stream(c10::Device device) {
  return device.is_cpu()
             ? nullptr
             : c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle();
}

bool is_capturing(c10::Device device) {
  return device.is_cuda() && device::gpu(device.index()).is_capturing(current_stream(device));
}

Tensors tensors_in(const Stack& values) {
  Tensors tensors;
  for (const IValue& value : values) {
    for (const IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef<IValue>(value)) {
      if (item.isTensor()) {
        tensors.push_back(item.toTensor());
      }
    }
  }
  return tensors;
}

aten::Observed observe(const at::Tensor& tensor) {
  return {dtype_of(tensor.scalar_type()),
          tensor.sizes().vec(),
          tensor.strides().vec(),
          tensor.storage_offset(),
          storage_of(tensor),
          tensor.unsafeGetTensorImpl(),
          tensor.is_inference() ? 0 : tensor._version(),
          tensor.is_conj() || tensor.is_neg(),
          tensor.requires_grad()};
}

int64_t span_of(const at::Tensor& tensor) {
  int64_t span = 1;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    span += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  return span;
}

at::Tensor restrided(at::Tensor tensor, c10::IntArrayRef strides, at::TensorOptions options) {
  const at::DimVector sizes(tensor.sizes());
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    tensor = strides[axis] == 0 ? tensor.slice(axis, 0, 1) : tensor;
  }
  const at::Tensor once = at::empty_strided(tensor.sizes(), strides, options).copy_(tensor);
  return once.sizes() == c10::IntArrayRef(sizes) ? once : once.expand(sizes);
}

}  // namespace jitfuse
