#include "trace/saved_by_eager.h"

#include <ranges>

#include "aten/memory.h"

namespace jitfuse {
namespace {

bool owns_memory(const aten::Tensor& tensor) { return !tensor.parent && !tensor.lens; }

/// How many of its elements lie apart.
Size places_of(const Shape& sizes, const std::vector<Size>& strides) {
  Size places = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    places = strides[axis] == 0 ? places : places * sizes[axis];
  }
  return places;
}

}  // namespace

Holders::Holders(const Stack& arguments) {
  for (at::Tensor& tensor : tensors_in(arguments)) {
    counts_.push_back({std::move(tensor)});
  }
  for (auto& [tensor, own, of_storage] : counts_) {
    own = tensor.use_count();
    of_storage = tensor.storage().use_count();
  }
}

Kept Holders::kept_since(const Stack& results) const {
  Kept kept;
  if (counts_.empty()) {
    return kept;
  }
  std::map<const void*, size_t> returned;  // how many owners the results themselves are
  std::set<const void*> viewed;
  for (const at::Tensor& result : tensors_in(results)) {
    ++returned[result.unsafeGetTensorImpl()];
    const bool is_argument =
        std::ranges::any_of(counts_, [&](const auto& each) { return each.tensor.is_same(result); });
    if (!is_argument && result.is_view()) {
      viewed.insert(storage_of(result));
    } else if (!is_argument && result.storage().use_count() > 1) {
      kept.all.insert(result.unsafeGetTensorImpl());
    }
  }
  for (const auto& [tensor, own, of_storage] : counts_) {
    const void* identity = tensor.unsafeGetTensorImpl();
    if (viewed.contains(storage_of(tensor))) {
      continue;
    }
    if (tensor.storage().use_count() > of_storage) {
      kept.all.insert(identity);
    } else if (tensor.use_count() > own + returned[identity]) {
      kept.all.insert(identity);
      kept.themselves.insert(identity);
    }
  }
  return kept;
}

void note_use(const std::vector<Traced>& values, const Kept& kept,
              const std::map<const aten::Tensor*, Id>& marks) {
  for (const Traced& value : values) {
    if (const auto* list = std::get_if<ListRef>(&value)) {
      note_use((*list)->items, kept, marks);
    }
    const auto* used = std::get_if<TensorRef>(&value);
    if (used == nullptr || !(*used)->memory) {
      continue;
    }
    const aten::Tensor& tensor = **used;
    aten::SavedByEager& saved = tensor.memory->saved;
    bool& is_kept = saved.views[{tensor.offset, tensor.sizes, tensor.strides}];
    if (kept.all.contains(tensor.observed.identity) && !marks.empty()) {
      is_kept = true;
      std::ranges::copy(std::views::values(marks), std::back_inserter(saved.savers));
      saved.whole = saved.whole || places_of(tensor.sizes, tensor.strides) ==
                                       places_of(tensor.memory->sizes, tensor.memory->strides);
      saved.itself = saved.itself ||
                     (owns_memory(tensor) && kept.themselves.contains(tensor.observed.identity));
    }
  }
}

void note_maker(const aten::Tensor& result, const Kept& kept, Id mark) {
  if (owns_memory(result) && kept.all.contains(result.observed.identity)) {
    result.memory->saved.maker = mark;
  }
}

}  // namespace jitfuse
