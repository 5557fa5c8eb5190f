#include "aten/memory.h"
#include "trace/recorder.h"

namespace jitfuse {

using autodiff::Keeping;
using Input = Aliasing::Input;
using Leaving = Outputs::Leaving;

bool mark_leaving(Recorder& recorder, Outputs::Memo& memo) {
  std::vector<Leaving>& leaving = recorder.outputs.leaving;
  for (const TensorRef& tensor : recorder.aliasing.claimed()) {
    if (tensor->memory->writes > 0) {
      leaving.push_back({.tensor = tensor, .slot = tensor->slot, .visible = true});
    }
  }
  if (std::ranges::any_of(leaving,
                          [&](const Leaving& each) { return has_history(*each.tensor); })) {
    for (const TensorRef& leaf : recorder.leaves) {  // where that history may end
      recorder.outputs.place(Traced(leaf), &memo);
    }
  }
  for (const Leaving& each : leaving) {
    // What has read its pieces would be missing from a gradient with respect to it.
    if (has_history(*each.tensor) && is_bypassed(*each.tensor, recorder.plan.bypassed)) {
      recorder.plan.experience.joins_pieces = true;
      return false;
    }
    if (has_history(*each.tensor) && each.tensor->observed.empty() &&
        !std::exchange(recorder.plan.experience.cuts_empty_views, true)) {
      return false;
    }
  }
  for (Leaving& each : leaving) {
    // An empty view got its history by a write to its base, from which autograd renews it.
    if (has_history(*each.tensor) && !each.tensor->observed.empty()) {
      each.tensor->memory->always_joins = true;
      each.mark = read(*each.tensor, recorder.plan.guards).id;
    }
  }
  return true;
}

std::optional<AutogradPlanner> differentiate(Recorder& recorder, c10::Device device,
                                             device::Target* target) {
  PlanBuilder& plan = recorder.plan;
  const std::vector<Input>& inputs = recorder.aliasing.tensors();
  std::vector<Leaving>& leaving = recorder.outputs.leaving;
  std::vector<std::pair<Id, const aten::Tensor*>> variables;
  for (const Input& input : inputs) {
    if (const auto& variable = input.tensor->memory->variable) {
      variables.emplace_back(variable->id, input.tensor.get());
    }
  }
  for (const TensorRef& leaf : recorder.leaves) {
    variables.emplace_back(leaf->memory->variable.value().id, leaf.get());
  }
  if (variables.empty()) {
    return std::nullopt;
  }
  std::vector<Id*> roots;
  for (auto& [id, tensor] : variables) {
    roots.push_back(&id);
  }
  for (Leaving& each : leaving) {
    if (each.mark) {
      roots.push_back(&*each.mark);
    }
  }
  for (ir::Store& store : plan.program.stores) {
    roots.push_back(&store.value);
  }
  // Views share a memory, whose marks must be renumbered once.
  std::set<aten::Memory*> memories;
  std::ranges::for_each(inputs,
                        [&](const Input& each) { memories.insert(each.tensor->memory.get()); });
  std::ranges::for_each(leaving,
                        [&](const Leaving& each) { memories.insert(each.tensor->memory.get()); });
  memories.erase(nullptr);
  for (aten::Memory* memory : memories) {
    std::ranges::for_each(memory->saved.savers, [&](Id& saver) { roots.push_back(&saver); });
    if (memory->saved.maker) {
      roots.push_back(&*memory->saved.maker);
    }
  }
  const auto forward = std::make_shared<ForwardTrace>(
      ForwardTrace{autodiff::Tape(plan.program.graph, roots, plan.guards), device, target,
                   recorder.settings, plan.mode.saves_as_eager});
  AutogradPlanner autograd(forward, nullptr, plan.slots());

  std::vector<Keeping> keepings(plan.program.buffers.size(), Keeping::Anyway);
  std::vector<std::vector<Id>> savers(plan.program.buffers.size());
  const auto offer = [&](int buffer, const aten::SavedByEager& saved, int slot) {
    autograd.locate(buffer, {slot, saved.itself});
    savers[buffer] = saved.savers;
    if (plan.mode.saves_as_eager && !recorder.inputs.is_kept(buffer)) {
      keepings[buffer] = saved.suffices() ? Keeping::AsEager : Keeping::Never;
    } else if (saved.savers.empty()) {
      keepings[buffer] = Keeping::Allowed;
    }
  };
  for (const Input& input : inputs) {
    const aten::Memory& memory = *input.tensor->memory;
    offer(memory.buffer, memory.saved, input.tensor->slot);
    if (memory.writes > 0 || plan[input.tensor->slot].value.toTensor().is_inference()) {
      keepings[memory.buffer] = Keeping::Never;
    }
  }
  if (const auto& draw = recorder.effects.drawn()) {
    autograd.locate(draw->buffer, {draw->result});
  }
  for (const auto& [id, tensor] : variables) {
    const auto made =
        std::ranges::find(leaving, tensor, [](auto& each) { return each.tensor.get(); });
    if (const int slot = made != leaving.end() ? made->slot : tensor->slot; slot >= 0) {
      autograd.add_source(id, slot);
      forward->orders[id] = tensor->observed.order();
    }
  }
  for (const Leaving& each : leaving) {
    if (each.buffer >= 0) {
      offer(each.buffer, each.tensor->memory->saved, each.slot);
    }
    if (each.mark) {
      using Kind = aten::Tensor::Kind;
      const Kind kind = each.tensor->kind;
      const bool is_view = kind == Kind::View || kind == Kind::Replayed;
      autograd.add_output(
          {{*each.mark, each.visible, is_view ? std::nullopt : each.tensor->memory->saved.maker},
           {each.slot, kind != Kind::Given}});
      forward->orders[*each.mark] = each.tensor->observed.order();
    }
  }

  for (size_t buffer = 0; buffer < keepings.size(); ++buffer) {
    forward->tape.add_buffer(plan.program.buffers[buffer], keepings[buffer],
                             std::move(savers[buffer]));
  }
  for (ir::Store& store : plan.program.stores) {
    store.value = forward->tape.plain_of(store.value);
  }
  plan.program = autograd.program(std::move(plan.program.stores), plan.guards);
  return autograd;
}

}  // namespace jitfuse
