#include "trace/effects.h"

#include <ATen/core/class_type.h>
#include <ATen/ops/zeros.h>

#include "aten/memory.h"
#include "eager/generator.h"
#include "support/hash.h"

namespace jitfuse {

void Effects::append(aten::Outside list, Traced item) {
  for (const auto& [slot, shadow] : shadows_) {
    aliasing_.require_distinct(list.slot, slot);
  }
  appends_.emplace_back(list.slot, std::move(item));
  aliasing_.note_change(list.slot);
}

const Effects::Shadow& Effects::add_shadow(aten::Outside container, std::vector<Traced> contents) {
  const IValue& real = plan_[container.slot].value;
  aliasing_.note_change(container.slot);
  return shadows_[container.slot] = {
             std::make_shared<aten::List>(aten::List{
                 std::move(contents), outputs_.type_number(real.type()), container.slot}),
             make_container(real.type(), contents_of(real))};
}

const Effects::Shadow* Effects::shadow_of(const Traced& value) const {
  const auto* outside = std::get_if<aten::Outside>(&value);
  const auto found = outside != nullptr ? shadows_.find(outside->slot) : shadows_.end();
  return found != shadows_.end() ? &found->second : nullptr;
}

void Effects::assign(const Traced& owner, size_t attribute, Traced value, IValue rehearsed) {
  const int slot = place_owner(owner, attribute);
  assignments_.insert_or_assign({slot, attribute},
                                std::pair(std::move(value), std::move(rehearsed)));
  aliasing_.note_change(slot);
}

/// A shared submodule is in several slots, and an assignment is known by only one of them.
int Effects::place_owner(const Traced& owner, size_t attribute) {
  const int slot = outputs_.place(owner, nullptr);
  for (const auto& [place, value] : assignments_) {
    if (place.first != slot && place.second == attribute) {
      aliasing_.require_distinct(slot, place.first);
    }
  }
  return slot;
}

Traced Effects::attribute(const Traced& owner, size_t attribute, IValue& result) {
  const int slot = place_owner(owner, attribute);
  if (const auto assigned = assignments_.find({slot, attribute}); assigned != assignments_.end()) {
    result = assigned->second.second;
    return assigned->second.first;
  }
  const uint64_t source = mix(mix(plan_[slot].source, attribute), 2);
  const auto [place, fresh] = attributes_.try_emplace({slot, attribute});
  if (fresh) {
    const auto& type = plan_[slot].value.toObjectRef().type();
    place->second =
        plan_.add_slot(result, source, plan_[slot].name + "." + type->getAttributeName(attribute),
                       /*is_state=*/true);
    plan_.add(step::ReadAttribute{slot, place->second, attribute});
  }
  return aten::Outside{place->second};
}

std::pair<Value, Value> Effects::draw(c10::Device device) {
  const auto word = [&](int64_t at) {
    return load(plan_.program.graph, draw_->buffer, DType::I64, {}, at);
  };
  if (!draw_) {
    draw_ = {plan_.add_slot({}, 0), plan_.buffers(), plan_.symbols(), 0,
             at::zeros({2}, at::TensorOptions(device).dtype(at::kLong))};
    plan_.program.buffers.push_back({DType::I64, 2, 0});
    key_ = argument(plan_.program.graph, plan_.symbol(0, 0), DType::I64) + word(0);
    first_offset_ = plan_.symbol(0, 0);
  }
  if (device.is_cpu()) {
    plan_.program.buffers[draw_->buffer].length = ++draw_->count;
    return {word(draw_->count - 1), key_.like(int64_t{0})};
  }
  const Size offset = first_offset_ + kOffsetPerDraw * draw_->count++;
  return {key_, apply(Op::Shr, {argument(plan_.program.graph, offset, DType::I64) + word(1), 2})};
}

void Effects::change_containers(Outputs::Memo& memo) {
  for (const auto& [slot, shadow] : shadows_) {
    plan_.add(step::Refill{slot, c10::fmap(shadow.traced->items, [&](const Traced& item) {
                             return outputs_.place(item, &memo);
                           })});
  }
  for (const auto& [list, item] : appends_) {
    plan_.add(step::Append{list, outputs_.place(item, &memo)});
  }
  for (const auto& [target, value] : assignments_) {
    plan_.add(step::SetAttribute{target.first, target.second, outputs_.place(value.first, &memo)});
  }
}

void Effects::write_tensors() {
  for (const int slot : requiring_) {
    plan_.add(step::RequireGradient{slot});
  }
  for (const TensorRef& tensor : aliasing_.claimed()) {
    if (tensor->memory->writes > 0) {
      const std::vector<ir::Store> stores = store_given(*tensor->memory, plan_.guards);
      plan_.program.stores.insert(plan_.program.stores.end(), stores.begin(), stores.end());
    }
    if (tensor->memory->version > 0) {
      plan_.add(step::BumpVersion{tensor->slot, tensor->memory->version});
    }
  }
  for (const Outputs::Leaving& each : outputs_.leaving) {
    const aten::Tensor& tensor = *each.tensor;
    if (tensor.kind == aten::Tensor::Kind::View && (tensor.untracked || !plan_.mode.grad) &&
        tensor.memory->version > 0 && tensor.made_after == tensor.memory->writes) {
      plan_.add(step::RenewView{each.slot});
    }
  }
}

}  // namespace jitfuse
