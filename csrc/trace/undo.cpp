#include "trace/undo.h"

#include <ATen/ops/from_blob.h>

namespace jitfuse {

Undo::Undo(const at::Tensor& target, const std::string& name, const Stack& arguments)
    : target_(at::for_blob(target.mutable_data_ptr(), target.sizes())
                  .strides(target.strides())
                  .options(at::TensorOptions(target.device()).dtype(target.dtype()))
                  .target_device(target.device())
                  .make_tensor()) {
  // The indices are copied, since the rehearsal may go on to overwrite them.
  const auto add = [&](const IValue& index) {
    indices_.push_back(index.isTensor() ? std::optional(index.toTensor().clone()) : std::nullopt);
  };
  if (target.dim() == 0 || !name.ends_with('_')) {
    return;
  }
  if (name == "aten::index_put_") {
    std::ranges::for_each(arguments[1].toListRef(), add);
  } else if (name.starts_with("aten::index_")) {
    indices_.resize(c10::maybe_wrap_dim(arguments[1].toInt(), target.dim()));
    add(arguments[2]);
  } else if (name.starts_with("aten::scatter")) {
    scattered_axis_ = arguments[1].toInt();
    add(arguments[2]);
  }
}

size_t Undo::remember() {
  before_ = is_whole()        ? target_.clone()
            : scattered_axis_ ? target_.gather(*scattered_axis_, indices_.get(0).value())
                              : target_.index(indices_).clone();
  return before_.nbytes();
}

void Undo::restore() const {
  if (is_whole()) {
    target_.copy_(before_);
  } else if (scattered_axis_) {
    target_.scatter_(*scattered_axis_, indices_.get(0).value(), before_);
  } else {
    target_.index_put_(indices_, before_);
  }
}

}  // namespace jitfuse
