#include "inspect/private_copy.h"

#include <ATen/core/grad_mode.h>

namespace jitfuse {
namespace {

using at::Tensor;

bool is_plain(const IValue& value) {
  return value.isTensor() && TensorKind::of(value.toTensor()).is_plain();
}

bool is_script_object(const IValue& value) { return value.isObject() && !value.isCustomClass(); }

class Copier {
 public:
  Copier(PrivateCopy& result, const std::function<Tensor(const Tensor&)>& convert)
      : result_(result), convert_(convert) {}

  IValue copy(const IValue& value) {
    if (!value.isPtrType()) {
      return value;
    }
    const auto [known, fresh] = copies_.try_emplace(value.internalToPointer(), value);
    if (fresh) {
      known->second = make(value);
    }
    return known->second;
  }

 private:
  IValue make(const IValue& value) {
    if (value.isList()) {
      c10::impl::GenericList list(value.toList().elementType());
      std::ranges::for_each(value.toListRef(),
                            [&](const IValue& item) { list.push_back(copy(item)); });
      return list;
    }
    if (value.isTuple()) {
      Stack items;
      std::ranges::for_each(value.toTupleRef().elements(),
                            [&](const IValue& item) { items.push_back(copy(item)); });
      return c10::ivalue::Tuple::createNamed(std::move(items), value.toTupleRef().type());
    }
    if (value.isGenericDict()) {
      c10::impl::GenericDict dict = value.toGenericDict().copy();
      for (const auto& entry : dict) {
        entry.setValue(copy(entry.value()));
      }
      return dict;
    }
    if (is_script_object(value)) {
      const auto object = value.toObjectRef().copy();
      for (size_t slot = 0; slot < object->slots().size(); ++slot) {
        object->setSlot(slot, copy(object->getSlot(slot)));
      }
      return object;
    }
    return is_plain(value)       ? IValue(view_of(value.toTensor()))
           : value.isGenerator() ? IValue(value.toGenerator().clone())
                                 : value;
  }

  /// The storage of `tensor` in its dtype. The copies of other dtypes share it if they can.
  Tensor storage_of(const Tensor& tensor) {
    const void* storage = tensor.storage().unsafeGetStorageImpl();
    Tensor& own = storages_[{storage, tensor.scalar_type()}];
    if (own.defined()) {
      return own;
    }
    const auto flat = [&](const c10::Storage& memory) {
      return tensor.new_empty({0}).set_(
          memory, 0, {static_cast<int64_t>(memory.nbytes() / tensor.itemsize())}, {1});
    };
    const at::NoGradGuard untracked;
    own = convert_(flat(tensor.storage()));
    if (own.dtype() == tensor.dtype()) {
      const auto [first, fresh] = unconverted_.try_emplace(storage, own);
      own = fresh ? own : flat(first->second.storage());
    }
    return own;
  }

  Tensor view_of(const Tensor& tensor) {
    Tensor whole = storage_of(tensor);
    if (tensor.requires_grad() && at::GradMode::is_enabled()) {
      Tensor& tracked = tracked_[whole.unsafeGetTensorImpl()];
      if (!tracked.defined()) {
        // It has a history rather than being a leaf, so that it can be written to.
        tracked = whole.detach().copy_(
            result_.leaves.emplace_back(whole.clone().set_requires_grad(true)));
      }
      whole = tracked;
    }
    const Tensor view = whole.as_strided(tensor.sizes(), tensor.strides(), tensor.storage_offset());
    return tensor.is_conj() ? view.conj() : view;
  }

  PrivateCopy& result_;
  const std::function<Tensor(const Tensor&)>& convert_;
  std::map<const void*, IValue> copies_;
  std::map<std::pair<const void*, at::ScalarType>, Tensor> storages_;
  std::map<const void*, Tensor> unconverted_;
  std::map<const void*, Tensor> tracked_;
};

}  // namespace

PrivateCopy::PrivateCopy(const Stack& originals,
                         const std::function<Tensor(const Tensor&)>& convert) {
  Copier copier(*this, convert);
  for (const IValue& value : originals) {
    values.push_back(copier.copy(value));
  }
}

std::vector<Tensor> all_tensors_in(const Stack& values) {
  std::vector<Tensor> found;
  for (const IValue& value : values) {
    value.visit([&](const IValue& each) {
      if (is_plain(each)) {
        found.push_back(each.toTensor());
      }
      return each.isCustomClass() || each.isPyObject();  // which it does not look into
    });
  }
  return found;
}

}  // namespace jitfuse
