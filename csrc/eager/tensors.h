#pragma once

// What PyTorch's tensors are like, and where they live.

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>

#include "aten/traced.h"
#include "support/noncopyable.h"

namespace jitfuse {

using aten::ListRef;
using aten::TensorRef;
using aten::Traced;
using c10::IValue;
using torch::jit::Stack;
using Tensors = std::vector<at::Tensor>;

/// All of a tensor's metadata but its sizes, strides and address.
struct TensorKind {
  c10::DispatchKeySet keys;
  c10::ScalarType dtype;
  c10::Device device;
  int64_t rank;
  bool requires_grad;
  bool has_tangent;

  static TensorKind of(const at::Tensor& tensor);
  /// Whether it is ordinary strided memory, and no subclass, wrapper or dual number.
  bool is_plain() const;
  bool operator==(const TensorKind&) const = default;
};

/// The tensors among `values` and in their lists.
Tensors tensors_in(const Stack& values);

aten::Observed observe(const at::Tensor& tensor);

/// What tells its storage from others.
inline const void* storage_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

/// How many elements lie from the first of `tensor` to its last, which must exist.
int64_t span_of(const at::Tensor& tensor);

/// A copy of `tensor` with these `strides`, which may be 0 where its elements repeat.
at::Tensor restrided(at::Tensor tensor, c10::IntArrayRef strides, at::TensorOptions options);

/// Whether it shares its memory with another tensor until one of them is written to.
bool is_shared_lazily(const at::Tensor& tensor);

/// Whether it is neither a view nor a leaf that requires a gradient.
bool is_rewritable(const at::Tensor& tensor);

/// Has autograd take a view as made now, and so after all writes to its base.
void renew_view(const at::Tensor& view);

/// Whether it is a leaf of autograd's graph that has no hooks.
bool is_bare_leaf(const at::Tensor& tensor);

/// The one that PyTorch's own operators use, which the user may have replaced.
c10::Allocator* allocator_of(c10::Device device);

/// The stream that PyTorch's work on `device` goes to, or null for the CPU.
void* current_stream(c10::Device device);

/// Whether that stream is being recorded into a CUDA graph.
bool is_capturing(c10::Device device);

}  // namespace jitfuse
