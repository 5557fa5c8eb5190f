// The part of the recorder that makes real values of traced ones, and a plan of it all.

#include <ATen/core/jit_type.h>

#include <ranges>

#include "aten/memory.h"
#include "script/pass.h"
#include "script/recorder.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/match.h"

namespace jitfuse::script {

using aten::Tensor;
using aten::TensorRef;
using aten::Traced;
using ir::DType;
using ir::Size;

namespace {

bool is_effect(const Step& step) {
  return std::holds_alternative<step::Append>(step) ||
         std::holds_alternative<step::SetAttribute>(step) ||
         std::holds_alternative<step::BumpVersion>(step);
}

/// A list may be changed after an operator has read it.
Traced snapshot(const Traced& value) {
  const auto* list = std::get_if<aten::ListRef>(&value);
  if (list == nullptr) {
    return value;
  }
  auto copy = std::make_shared<aten::List>(**list);
  std::transform(copy->items.begin(), copy->items.end(), copy->items.begin(), snapshot);
  return copy;
}

}  // namespace

void Recorder::note_recipe(const TensorRef& result, const Instruction& instruction,
                           std::vector<Traced> arguments) {
  std::transform(arguments.begin(), arguments.end(), arguments.begin(), snapshot);
  recipes_.try_emplace(result.get(), Recipe{result, &instruction, std::move(arguments)});
}

int Recorder::place_constant(const IValue& value) {
  const int slot = add_slot(value, slots_.size(), "a constant");
  check(step::MakeConstant{slot, value});
  return slot;
}

int Recorder::place(const Traced& value, Memo* memo) {
  return match(
      value, [&](aten::None /*none*/) { return place_constant({}); },
      [&](bool truth) { return place_constant(truth); },
      [&](const std::string& text) { return place_constant(text); },
      [&](std::complex<double> number) { return place_constant(c10::complex<double>(number)); },
      [&](const aten::Real& real) {
        return real.bits.constant() ? place_constant(real.value) : real_slots_.at(real.bits);
      },
      [&](aten::Constant known) { return place_constant(constants_[known.number]); },
      [](aten::Outside outside) { return outside.slot; },
      [&](const Size& size) {
        const int slot = add_slot({}, size.hash());
        add([slot, size = guards_.resolve(size)](ir::SizeProgram& sizes) {
          return step::MakeInt{slot, sizes.compute(size)};
        });
        return slot;
      },
      [&](const TensorRef& tensor) { return place(tensor, memo); },
      [&](const aten::ListRef& list) {
        if (memo != nullptr && memo->contains(list.get())) {
          return memo->at(list.get());
        }
        std::vector<int> items;
        for (const Traced& item : list->items) {
          items.push_back(place(item, memo));
        }
        const int slot = add_slot({}, slots_.size());
        check(step::MakeList{slot, std::move(items), types_.at(list->type)});
        return memo != nullptr ? (*memo)[list.get()] = slot : slot;
      });
}

int Recorder::place(const TensorRef& tensor, Memo* memo, bool visible) {
  if (tensor->kind == Tensor::Kind::Given) {
    return tensor->slot;
  }
  aten::supported_if(memo != nullptr || tensor->on_host,
                     "the host needs a value that a kernel computes");
  if (const auto number = leaving_numbers_.find(tensor.get()); number != leaving_numbers_.end()) {
    Leaving& known = leaving_[number->second];
    known.visible = known.visible || visible;
    return known.slot;
  }
  Leaving leaving{.tensor = tensor, .visible = visible};
  if (tensor->kind == Tensor::Kind::Replayed) {
    leaving.slot = place_replayed(recipes_.at(tensor.get()), memo);
  } else if (tensor->base) {
    const int base = place(tensor->base, memo, /*visible=*/false);
    const int slot = leaving.slot = add_slot({}, 0);
    add([=](ir::SizeProgram& sizes) {
      return step::MakeView{slot, base, sizes.compute(tensor->sizes),
                            sizes.compute(tensor->strides),
                            sizes.compute(tensor->offset - tensor->base->offset)};
    });
  } else {
    leaving.slot = allocate(*tensor, leaving.buffer);
  }
  if (memo != nullptr) {
    leaving_numbers_[tensor.get()] = leaving_.size();
    leaving_.push_back(leaving);
  }
  return leaving.slot;
}

int Recorder::place_replayed(Recipe& recipe, Memo* memo) {
  if (recipe.slot < 0) {
    std::vector<int> slots;
    uint64_t source = std::hash<std::string>()(recipe.instruction->name);
    for (const Traced& argument : recipe.arguments) {
      slots.push_back(place(argument, memo));
      source = mix(source, slots_[slots.back()].source);
    }
    recipe.slot = add_slot({}, source);
    check(step::Replay{recipe.instruction, std::move(slots), recipe.slot});
  }
  return recipe.slot;
}

int Recorder::allocate(const Tensor& tensor, int& buffer) {
  const DType dtype = tensor.memory->dtype;

  if (tensor.kind == Tensor::Kind::Fresh || tensor.memory->writes > 0) {
    buffer = static_cast<int>(program_.buffers.size());
    program_.buffers.push_back({dtype, product(tensor.sizes), 0});
    program_.stores.push_back(store_fresh(tensor, buffer, guards_));
  }
  const int slot = add_slot({}, 0);
  add([=](ir::SizeProgram& sizes) {
    return step::Allocate{slot, buffer, scalar_type_of(dtype), sizes.compute(tensor.sizes),
                          sizes.compute(tensor.strides)};
  });
  if (tensor.memory->version > 0) {
    check(step::BumpVersion{slot, tensor.memory->version});
  }
  return slot;
}

void Recorder::add_checks(Plan& plan) {
  ir::SizeProgram& sizes = plan.sizes;
  size_t required = 0;
  const auto require_up_to = [&](size_t count) {
    for (; required < count; ++required) {
      sizes.require(guards_.conditions()[required]);
    }
  };
  for (const auto& [conditions, pending] : checks_) {
    require_up_to(conditions);
    Step step = pending(sizes);
    plan.checks.push_back({sizes.length(), std::move(step)});
  }
  require_up_to(guards_.conditions().size());
  for (const auto& [slot, others] : changed_) {
    plan.checks.push_back(
        {sizes.length(), step::ExpectDistinct{slot, {others.begin(), others.end()}}});
  }
  if (claimed_.empty()) {
    return;
  }
  step::ExpectApart apart;
  for (const Input& input : inputs_) {
    if (input.begin != input.end) {
      apart.ranges.push_back({input.tensor->slot, sizes.compute(input.begin),
                              sizes.compute(guards_.resolve(input.end)), input.claimed});
    }
  }
  plan.checks.push_back({sizes.length(), std::move(apart)});
}

void Recorder::require_scatters_in_place(const runtime::Partition& kernels) {
  std::set<int> scattered;
  for (const size_t number : claimed_) {
    if (const aten::Memory& memory = *inputs_[number].tensor->memory;
        memory.scattered && !memory.replaced) {
      scattered.insert(memory.buffer);
    }
  }
  for (const fusion::Segment& segment : std::views::join(kernels.bundles)) {
    for (const ir::Store& store : segment.program.stores) {
      if (scattered.contains(segment.buffers[store.buffer]) &&
          !puts(segment.program.graph[store.value].op) &&
          !std::exchange(experience_.isolates_scatters, true)) {
        throw TraceAgain();
      }
    }
  }
}

std::unique_ptr<Plan> Recorder::finish(const std::vector<std::pair<int, Traced>>& results,
                                       c10::Device device, runtime::Target* target) {
  auto plan = std::make_unique<Plan>();
  finishing_ = true;
  Memo memo;
  for (const auto& [slot, value] : results) {
    if (const int source = place(value, &memo); source != slot) {
      plan->results.emplace_back(slot, source);
    }
  }
  apply_effects(memo);
  std::optional<Pass> pass;
  if (has_variables_) {
    pass = differentiate(device, target);
  }
  std::optional<runtime::Partition> kernels;
  if (!program_.stores.empty()) {
    ensure(target != nullptr, "a plan has kernels but no device");
    kernels = partition_for(device, *target, program_, history_, guards_);
    require_scatters_in_place(*kernels);
  }

  plan->mode = mode_;
  plan->device = device;
  plan->draw = draw_;
  plan->slots = slots_.size();
  std::ranges::transform(slots_, std::back_inserter(plan->slot_names), &Slot::name);
  plan->conditions = guards_.conditions();
  plan->legend = guards_.legend();
  ir::SizeProgram& sizes = plan->sizes = ir::SizeProgram(guards_.symbols().size());
  add_checks(*plan);
  for (const Pending& pending : epilogue_) {
    Step step = pending(sizes);
    if (auto* allocation = std::get_if<step::Allocate>(&step)) {
      plan->allocations.push_back(std::move(*allocation));
    } else if (is_effect(step)) {
      plan->effects.push_back(std::move(step));
    } else {
      plan->assembly.push_back(std::move(step));
    }
  }
  if (pass) {
    pass->complete(*plan, guards_, history_);
  }
  if (kernels) {
    plan->adopt(std::move(kernels), program_, guards_, *target, history_);
  }
  return plan;
}

}  // namespace jitfuse::script
