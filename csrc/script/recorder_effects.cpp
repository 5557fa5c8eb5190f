// The part of the recorder for what a plan changes outside itself: tensors, lists and attributes.
// The changes happen at the plan's end, so what it reads before then must not alias them.

#include <ATen/core/class_type.h>
#include <ATen/ops/zeros.h>

#include "aten/memory.h"
#include "script/generator.h"
#include "script/recorder.h"
#include "support/hash.h"

namespace jitfuse::script {

using aten::Tensor;
using aten::Traced;

/// That they are apart is guarded for all inputs at once. That they overlap is guarded here, so
/// that the plan which this ends does not serve calls that could do better.
void Recorder::require_apart(const Input& a, const Input& b) {
  if (a.now.first < b.now.second && b.now.first < a.now.second && a.begin != a.end &&
      b.begin != b.end) {
    guards_.less(a.begin, b.end);
    guards_.less(b.begin, a.end);
    throw aten::Conflict(kReachedTwice);
  }
}

void Recorder::claim(const Tensor& target) {
  const auto number = input_numbers_.find(target.memory.get());
  if (number == input_numbers_.end() || inputs_[number->second].claimed) {
    return;
  }
  Input& own = inputs_[number->second];
  aten::supported_if(!is_shared_lazily(slots_[own.tensor->slot].value.toTensor()),
                     "it writes to a tensor that shares its memory lazily");
  for (const Input& other : inputs_) {
    if (&other != &own) {
      require_apart(own, other);
    }
  }
  own.claimed = true;
  claimed_.push_back(number->second);
}

void Recorder::require_rewritable(const Tensor& target) {
  if (const auto number = input_numbers_.find(target.memory.get());
      number != input_numbers_.end()) {
    const int slot = inputs_[number->second].tensor->slot;
    const bool rewritable = is_rewritable(slots_[slot].value.toTensor());
    if (target.memory->writes == 0 || !target.memory->differentiable) {
      check(step::ExpectRewritable{slot, rewritable});
    }
    aten::supported_if(rewritable, "it writes to a view or a leaf through which gradients flow");
  }
}

std::pair<ir::Value, ir::Value> Recorder::draw(c10::Device device) {
  const auto word = [&](int64_t at) {
    return load(graph(), draw_->buffer, ir::DType::I64, {}, at);
  };
  if (!draw_) {
    draw_ = {add_slot({}, 0), static_cast<int>(program_.buffers.size()),
             static_cast<int>(guards_.symbols().size()), 0,
             at::zeros({2}, at::TensorOptions(device).dtype(at::kLong))};
    program_.buffers.push_back({ir::DType::I64, 2, 0});
    key_ = argument(graph(), symbol(0, 0), ir::DType::I64) + word(0);
    first_offset_ = symbol(0, 0);
  }
  if (device.is_cpu()) {
    program_.buffers[draw_->buffer].length = ++draw_->count;
    return {word(draw_->count - 1), key_.like(int64_t{0})};
  }
  const ir::Size offset = first_offset_ + kOffsetPerDraw * draw_->count++;
  return {key_, apply(ir::Op::Shr, {argument(graph(), offset, ir::DType::I64) + word(1), 2})};
}

void Recorder::append_later(aten::Outside list, Traced item) {
  appends_.emplace_back(list.slot, std::move(item));
  changed_.try_emplace(list.slot);
}

void Recorder::require_current(const Traced& value) {
  const auto* outside = std::get_if<aten::Outside>(&value);
  if (outside == nullptr || !slots_[outside->slot].value.isList()) {
    return;
  }
  for (const auto& [changed, others] : changed_) {
    require_distinct(outside->slot, changed);
  }
}

void Recorder::require_current_within(const Traced& value) {
  if (const auto* list = std::get_if<aten::ListRef>(&value)) {
    for (const Traced& item : (*list)->items) {
      require_current(item);
      require_current_within(item);
    }
    return;
  }
  const auto* outside = std::get_if<aten::Outside>(&value);
  const auto may_change = [](const c10::TypePtr& type) {
    return !type->containedTypes().empty() || type->kind() == c10::TypeKind::AnyType;
  };
  if (outside == nullptr || changed_.empty()) {
    return;
  }
  const IValue& whole = slots_[outside->slot].value;
  if (whole.isObject() || std::ranges::any_of(whole.type()->containedTypes(), may_change)) {
    throw aten::Conflict("it reads all of a value in which the plan may have changed a list");
  }
}

void Recorder::require_distinct(int slot, int changed) {
  if (slots_[slot].value.isSameIdentity(slots_[changed].value)) {
    throw aten::Conflict(kReachedTwice);
  }
  changed_[changed].insert(slot);
}

void Recorder::assign_later(const Traced& owner, size_t attribute, Traced value, IValue rehearsed) {
  const int slot = place(owner, nullptr);
  require_own(slot, attribute);
  assignments_.insert_or_assign({slot, attribute},
                                std::pair(std::move(value), std::move(rehearsed)));
  changed_.try_emplace(slot);
}

/// A shared submodule is in several slots, and an assignment is known by only one of them.
void Recorder::require_own(int owner, size_t attribute) {
  for (const auto& [place, value] : assignments_) {
    if (place.first != owner && place.second == attribute) {
      require_distinct(owner, place.first);
    }
  }
}

Traced Recorder::attribute(const Traced& owner, size_t attribute, IValue& result) {
  const int slot = place(owner, nullptr);
  require_own(slot, attribute);
  if (const auto assigned = assignments_.find({slot, attribute}); assigned != assignments_.end()) {
    result = assigned->second.second;
    return assigned->second.first;
  }
  const uint64_t source = mix(mix(slots_[slot].source, attribute), 2);
  const auto [place, fresh] = attributes_.try_emplace({slot, attribute});
  if (fresh) {
    const auto& type = slots_[slot].value.toObjectRef().type();
    place->second =
        add_slot(result, source, slots_[slot].name + "." + type->getAttributeName(attribute));
    check(step::ReadAttribute{slot, place->second, attribute});
  }
  return aten::Outside{place->second};
}

void Recorder::apply_effects(Memo& memo) {
  for (const auto& [list, item] : appends_) {
    check(step::Append{list, place(item, &memo)});
  }
  for (const auto& [target, value] : assignments_) {
    check(step::SetAttribute{target.first, target.second, place(value.first, &memo)});
  }
  mark_leaving();
  for (const size_t number : claimed_) {
    const Tensor& tensor = *inputs_[number].tensor;
    if (tensor.memory->writes > 0) {
      const std::vector<ir::Store> stores = store_given(*tensor.memory, guards_);
      program_.stores.insert(program_.stores.end(), stores.begin(), stores.end());
    }
    if (tensor.memory->version > 0) {
      check(step::BumpVersion{tensor.slot, tensor.memory->version});
    }
  }
}

}  // namespace jitfuse::script
