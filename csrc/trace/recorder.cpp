#include "trace/recorder.h"

#include <ranges>

#include "aten/memory.h"
#include "compile/driver.h"
#include "support/error.h"

namespace jitfuse {
namespace {

/// Whether a scatter into an argument works on a copy, and so stores elements that it leaves alone.
bool scatters_into_copy(const compile::Partition& kernels, const Aliasing& aliasing) {
  std::set<int> scattered;
  for (const TensorRef& tensor : aliasing.claimed()) {
    if (tensor->memory->scattered && !tensor->memory->replaced) {
      scattered.insert(tensor->memory->buffer);
    }
  }
  return std::ranges::any_of(std::views::join(kernels.bundles), [&](const fusion::Segment& each) {
    return std::ranges::any_of(each.program.stores, [&](const ir::Store& store) {
      return scattered.contains(each.buffers[store.buffer]) &&
             !puts(each.program.graph[store.value].op);
    });
  });
}

/// A guess is tested when its step runs. The plan may have used nothing but its sizes.
void keep_guesses(Recorder& recorder, Outputs::Memo& memo) {
  const ir::Program& program = recorder.plan.program;
  if (recorder.plan.guesses.empty()) {
    return;
  }
  const std::vector<Id> computed = autodiff::reach(
      c10::fmap(program.stores, [](const ir::Store& store) { return store.value; }), [&](Id id) {
        const std::span operands(program.graph[id].operands);
        return program.graph[id].op == Op::Mark ? operands.first(1) : operands;
      });
  for (const Value guess : recorder.plan.guesses) {
    if (!std::ranges::binary_search(computed, guess.id)) {
      recorder.outputs.place(Traced(as_tensor(guess, recorder.plan.guards)), &memo);
    }
  }
}

/// Gives the new buffer.
int store_word(ir::Program& program, Value count) {
  const auto buffer = static_cast<int>(program.buffers.size());
  program.stores.push_back({count.id, buffer});
  program.buffers.push_back({DType::I64, 1, 0});
  return buffer;
}

}  // namespace

std::vector<Traced> Recorder::fold_or_replay(const Instruction& instruction,
                                             const std::vector<Traced>& arguments,
                                             const Stack& results) {
  const bool known =
      std::ranges::all_of(arguments, [&](const Traced& each) { return inputs.is_constant(each); });
  // A list that is made here may be changed later, so each call needs its own.
  if (!known || std::ranges::any_of(results, std::mem_fn(&IValue::isList))) {
    return outputs.replay(instruction, arguments, results);
  }
  return c10::fmap(results, [&](const IValue& result) { return inputs.constant(result); });
}

std::unique_ptr<Plan> Recorder::finish(const std::vector<std::pair<int, Traced>>& results,
                                       c10::Device device, device::Target* target) {
  auto made = std::make_unique<Plan>();
  if (plan.assumed) {
    plan.add(
        step::ExpectNoCapture{device, "its mask to have no gaps, or its sizes to be unchanged"});
    made->assumed = store_word(plan.program, *plan.assumed);
  }
  if (plan.counted) {
    plan.add(step::ExpectNoCapture{device, "a count"});
    made->counted = {store_word(plan.program, *plan.counted), plan.add_slot({}, 0)};
    made->results.emplace_back(reading.count, made->counted->slot);
  }
  plan.end_checks();
  Outputs::Memo memo;
  for (const auto& [slot, value] : results) {
    if (const int source = outputs.place(value, &memo); source != slot) {
      made->results.emplace_back(slot, source);
    }
  }
  effects.change_containers(memo);
  if (!mark_leaving(*this, memo)) {
    return nullptr;
  }
  if (outputs.has_nested) {
    plan.experience.cuts_nested = true;
    return nullptr;
  }
  effects.write_tensors();
  keep_guesses(*this, memo);
  std::optional<AutogradPlanner> autograd = differentiate(*this, device, target);
  std::optional<compile::Partition> kernels;
  if (!plan.program.stores.empty()) {
    ensure(target != nullptr, "a plan has kernels but no device");
    kernels = compile::partition(
        plan.program, {LibrarySettings::current(device).allowed, plan.mode.deterministic},
        {settings.current(), target->properties(), plan.history, plan.guards});
    if (scatters_into_copy(*kernels, aliasing) &&
        !std::exchange(plan.experience.isolates_scatters, true)) {
      return nullptr;
    }
  }
  plan.experience.reading_plans += plan.has_read_device ? 1 : 0;
  made->device = device;
  made->draw = effects.drawn();
  made->coefficients = coefficients.check();
  made->is_undoable = is_undoable();
  plan.build(*made);
  aliasing.add_checks(*made);
  if (autograd) {
    autograd->complete(*made, plan.guards, plan.history);
  }
  if (kernels) {
    made->adopt(std::move(kernels), plan.program, plan.guards, *target, plan.history);
  }
  return made;
}

}  // namespace jitfuse
