// The part of the recorder that gives a plan's results their place in autograd's graph.

#include "aten/memory.h"
#include "script/pass.h"
#include "script/recorder.h"

namespace jitfuse::script {

using autodiff::Keeping;

void Recorder::mark_leaving() {
  for (const size_t number : claimed_) {
    const aten::TensorRef& tensor = inputs_[number].tensor;
    if (tensor->memory->writes > 0) {
      leaving_.push_back({.tensor = tensor, .slot = tensor->slot, .visible = true});
    }
  }
  const auto has_history = [](const aten::Tensor& tensor) {
    return tensor.memory && tensor.memory->differentiable && !tensor.detached;
  };
  for (const Leaving& each : leaving_) {
    // What has read its pieces would be missing from a gradient with respect to it.
    if (has_history(*each.tensor) && each.tensor->memory->bypassed) {
      experience_.joins_pieces = true;
      throw TraceAgain();
    }
  }
  for (Leaving& each : leaving_) {
    if (has_history(*each.tensor)) {
      each.tensor->memory->always_joins = true;
      each.mark = read(*each.tensor, guards_).id;
    }
  }
}

Pass Recorder::differentiate(c10::Device device, runtime::Target* target) {
  std::vector<std::pair<ir::Id, const aten::Tensor*>> variables;
  for (const Input& input : inputs_) {
    if (const auto& variable = input.tensor->memory->variable) {
      variables.emplace_back(variable->id, input.tensor.get());
    }
  }
  std::vector<ir::Id*> roots;
  roots.reserve(variables.size() + leaving_.size() + program_.stores.size());
  for (auto& [id, tensor] : variables) {
    roots.push_back(&id);
  }
  for (Leaving& each : leaving_) {
    if (each.mark) {
      roots.push_back(&*each.mark);
    }
  }
  for (ir::Store& store : program_.stores) {
    roots.push_back(&store.value);
  }
  // Views share a memory, whose marks must be renumbered once.
  std::set<aten::Memory*> memories;
  std::ranges::for_each(inputs_,
                        [&](const Input& each) { memories.insert(each.tensor->memory.get()); });
  std::ranges::for_each(leaving_,
                        [&](const Leaving& each) { memories.insert(each.tensor->memory.get()); });
  memories.erase(nullptr);
  for (aten::Memory* memory : memories) {
    std::ranges::for_each(memory->saved.savers, [&](ir::Id& saver) { roots.push_back(&saver); });
    if (memory->saved.maker) {
      roots.push_back(&*memory->saved.maker);
    }
  }
  const auto ancestry = std::make_shared<Ancestry>(
      Ancestry{autodiff::Tape(graph(), roots, guards_), device, target, mode_.saves_as_eager});
  Pass pass(ancestry, nullptr, slots_.size());

  std::vector<Keeping> keepings(program_.buffers.size(), Keeping::Anyway);
  std::vector<std::vector<ir::Id>> savers(program_.buffers.size());
  const auto offer = [&](int buffer, const aten::SavedByEager& saved, int slot) {
    pass.locate(buffer, {slot, saved.itself});
    savers[buffer] = saved.savers;
    if (mode_.saves_as_eager && !kept_.contains(buffer)) {
      keepings[buffer] = saved.suffices() ? Keeping::AsEager : Keeping::Never;
    } else if (saved.savers.empty()) {
      keepings[buffer] = Keeping::Allowed;
    }
  };
  for (const Input& input : inputs_) {
    const aten::Memory& memory = *input.tensor->memory;
    offer(memory.buffer, memory.saved, input.tensor->slot);
    if (memory.writes > 0 || slots_[input.tensor->slot].value.toTensor().is_inference()) {
      keepings[memory.buffer] = Keeping::Never;
    }
  }
  if (draw_) {
    pass.locate(draw_->buffer, {draw_->result});
  }
  for (const auto& [id, tensor] : variables) {
    pass.add_source(id, tensor->slot);
    ancestry->orders[id] = tensor->observed.order();
  }
  for (const Leaving& each : leaving_) {
    if (each.buffer >= 0) {
      offer(each.buffer, each.tensor->memory->saved, each.slot);
    }
    if (each.mark) {
      using Kind = aten::Tensor::Kind;
      const Kind kind = each.tensor->kind;
      const bool is_view = kind == Kind::View || kind == Kind::Replayed;
      pass.add_output(
          {{*each.mark, each.visible, is_view ? std::nullopt : each.tensor->memory->saved.maker},
           {each.slot, kind != Kind::Given}});
      ancestry->orders[*each.mark] = each.tensor->observed.order();
    }
  }

  for (size_t buffer = 0; buffer < keepings.size(); ++buffer) {
    ancestry->tape.add_buffer(program_.buffers[buffer], keepings[buffer],
                              std::move(savers[buffer]));
  }
  for (ir::Store& store : program_.stores) {
    store.value = ancestry->tape.plain_of(store.value);
  }
  program_ = pass.program(std::move(program_.stores), guards_);
  return pass;
}

}  // namespace jitfuse::script
