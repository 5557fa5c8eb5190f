#include "trace/stand_ins.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/List.h>
#include <c10/core/InferenceMode.h>

#include <bit>

#include "backward/autograd_node.h"
#include "support/debug_stream.h"

namespace jitfuse {

at::Tensor StandIns::of(const at::Tensor& tensor) {
  if (!tensor.defined() || made_.contains(storage_of(tensor)) ||
      by_storage_.contains(storage_of(tensor))) {
    return tensor;
  }
  at::Tensor& stand_in = by_real_[tensor.unsafeGetTensorImpl()];
  if (!stand_in.defined()) {
    const c10::Storage& real = tensor.storage();
    stand_in = at::Tensor(tensor.unsafeGetTensorImpl()->shallow_copy_and_detach(
        tensor.is_inference() ? c10::VariableVersion(c10::VariableVersion::DISABLED)
                              : c10::VariableVersion(0),
        /*allow_tensor_metadata_change=*/true));
    stand_in.unsafeGetTensorImpl()->set_storage_keep_dtype(
        c10::Storage(c10::Storage::use_byte_size_t(), real.nbytes(),
                     c10::DataPtr(real.data_ptr().get(), real.device())));
    if (tensor.requires_grad() && tracks_ && !tensor.is_inference()) {
      give_some_history(stand_in);
    } else if (tensor.requires_grad() &&
               (!tensor.is_inference() || c10::InferenceMode::is_enabled())) {
      stand_in.set_requires_grad(true);
    }
    by_storage_[storage_of(stand_in)] = {stand_in, is_shared_lazily(tensor)};
  }
  return stand_in;
}

void StandIns::substitute(Stack& values) {
  for (IValue& value : values) {
    if (value.isTensor()) {
      value = of(value.toTensor());
    } else if (value.isList() && std::any_of(value.toListRef().begin(), value.toListRef().end(),
                                             std::mem_fn(&IValue::isTensor))) {
      c10::impl::GenericList list(value.toList().elementType());
      for (const IValue& item : value.toListRef()) {
        list.push_back(item.isTensor() ? of(item.toTensor()) : item);
      }
      value = list;
    }
  }
}

void StandIns::adopt(const at::Tensor& result) { made_.insert(storage_of(result)); }

void StandIns::prepare_write(const at::Tensor& tensor, const std::string& name,
                             const Stack& arguments) {
  const auto found = by_storage_.find(storage_of(tensor));
  if (found == by_storage_.end() || found->second.copy.defined() || tensor.numel() == 0) {
    return;
  }
  auto& [stand_in, is_shared, copy, undone_bytes, undone_views] = found->second;
  const size_t span = span_of(stand_in) * stand_in.itemsize();
  if (!is_shared && at::has_internal_overlap(tensor) != at::MemOverlap::Yes) {
    Undo undo(tensor, name, arguments);
    std::vector<int64_t> view{tensor.storage_offset(), tensor.element_size()};
    view.insert(view.end(), tensor.sizes().begin(), tensor.sizes().end());
    view.insert(view.end(), tensor.strides().begin(), tensor.strides().end());
    if (undone_views.contains(view)) {
      return;
    }
    if (undone_bytes + (undo.is_whole() ? tensor.nbytes() : 0) < span) {
      undone_bytes += undo.remember();
      if (undo.is_whole()) {
        undone_views.insert(std::move(view));
      }
      undos_.push_back(std::move(undo));
      return;
    }
  }
  // Only what the real tensor spans is copied, and offsets into the storage stay as they are.
  copy = stand_in.detach().as_strided({span_of(stand_in)}, {1}).clone();
  const auto start = std::bit_cast<intptr_t>(copy.mutable_data_ptr()) -
                     stand_in.storage_offset() * stand_in.element_size();
  stand_in.storage().set_data_ptr_noswap(
      c10::DataPtr(std::bit_cast<void*>(start), stand_in.device()));
}

void StandIns::undo_writes() {
  for (; !undos_.empty(); undos_.pop_back()) {
    undos_.back().restore();
  }
}

StandIns::~StandIns() {
  try {
    undo_writes();
  } catch (
      const std::exception& failure) {  // after a fault on the device, which the caller will meet
    say("a rehearsal's writes are not undone", failure.what());
  }
}

}  // namespace jitfuse
