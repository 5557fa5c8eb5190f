#include "script/saved_by_eager.h"

#include "aten/memory.h"
#include "script/stand_ins.h"

namespace jitfuse::script {
namespace {

size_t owners_of(const at::Tensor& tensor) {
  return tensor.use_count() + tensor.storage().use_count();
}

}  // namespace

std::vector<at::Tensor> tensors_in(const Stack& values) {
  std::vector<at::Tensor> tensors;
  for (const IValue& value : values) {
    for (const IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef<IValue>(value)) {
      if (item.isTensor()) {
        tensors.push_back(item.toTensor());
      }
    }
  }
  return tensors;
}

Holders::Holders(const Stack& arguments) {
  for (at::Tensor& tensor : tensors_in(arguments)) {
    counts_.emplace_back(std::move(tensor), 0);
  }
  for (auto& [tensor, count] : counts_) {
    count = owners_of(tensor);
  }
}

std::set<const void*> Holders::saved_since(const Stack& results) const {
  std::set<const void*> saved;
  if (counts_.empty()) {
    return saved;
  }
  std::map<const void*, size_t> returned;  // how many owners the results themselves are
  std::set<const void*> viewed;
  for (const at::Tensor& result : tensors_in(results)) {
    ++returned[result.unsafeGetTensorImpl()];
    const bool is_argument =
        std::ranges::any_of(counts_, [&](const auto& each) { return each.first.is_same(result); });
    if (!is_argument && result.is_view()) {
      viewed.insert(storage_of(result));
    } else if (!is_argument && result.storage().use_count() > 1) {
      saved.insert(storage_of(result));
    }
  }
  for (const auto& [tensor, count] : counts_) {
    if (!viewed.contains(storage_of(tensor)) &&
        owners_of(tensor) > count + returned[tensor.unsafeGetTensorImpl()]) {
      saved.insert(storage_of(tensor));
    }
  }
  return saved;
}

void note_saved(const std::vector<aten::Traced>& values, const std::set<const void*>& saved) {
  for (const aten::Traced& value : values) {
    if (const auto* list = std::get_if<aten::ListRef>(&value)) {
      note_saved((*list)->items, saved);
    } else if (const auto* tensor = std::get_if<aten::TensorRef>(&value);
               tensor != nullptr && (*tensor)->memory &&
               saved.contains((*tensor)->observed.storage)) {
      (*tensor)->memory->saved_by_eager = true;
    }
  }
}

}  // namespace jitfuse::script
