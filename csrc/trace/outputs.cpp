#include "trace/outputs.h"

#include "aten/memory.h"
#include "eager/dtypes.h"
#include "support/hash.h"
#include "support/match.h"

namespace jitfuse {

using aten::Tensor;

namespace {

/// A list may be changed after an operator has read it.
Traced snapshot(const Traced& value) {
  const auto* list = std::get_if<ListRef>(&value);
  if (list == nullptr) {
    return value;
  }
  auto copy = std::make_shared<aten::List>(aten::List{(*list)->items, (*list)->type});
  std::transform(copy->items.begin(), copy->items.end(), copy->items.begin(), snapshot);
  return copy;
}

}  // namespace

bool is_as_given(const Tensor& tensor) {
  const Tensor& owner = tensor.kind == Tensor::Kind::View ? *tensor.base : tensor;
  return owner.kind == Tensor::Kind::Given && !owner.is_new_leaf && tensor.memory &&
         tensor.memory->writes == 0;
}

TensorRef as_tensor(Value value, const Guards& guards) {
  Tensor tensor{.sizes = value.shape()};
  tensor.strides = dense_strides(tensor.sizes, ir::natural_order(tensor.rank()));
  tensor.observed = {value.dtype(), guards.hints(tensor.sizes), guards.hints(tensor.strides)};
  hold(tensor, value);
  return std::make_shared<Tensor>(std::move(tensor));
}

void Outputs::note_recipe(const TensorRef& result, const Instruction& instruction,
                          std::vector<Traced> arguments) {
  std::transform(arguments.begin(), arguments.end(), arguments.begin(), snapshot);
  recipes_.try_emplace(result.get(), Recipe{result, &instruction, std::move(arguments)});
}

int Outputs::type_number(const c10::TypePtr& type) {
  types_.push_back(type);
  return static_cast<int>(types_.size() - 1);
}

int Outputs::place(const Traced& value, Memo* memo) {
  return match(
      value, [&](aten::None /*none*/) { return plan_.add_constant({}); },
      [&](bool truth) { return plan_.add_constant(truth); },
      [&](const std::string& text) { return plan_.add_constant(text); },
      [&](std::complex<double> number) { return plan_.add_constant(c10::complex<double>(number)); },
      [&](const aten::Real& real) {
        return real.bits.constant() ? plan_.add_constant(real.value) : inputs_.slot_of(real);
      },
      [&](aten::Constant known) { return plan_.add_constant(inputs_.value_of(known)); },
      [](aten::Outside outside) { return outside.slot; },
      [&](const Size& size) {
        const int slot = plan_.add_slot({}, size.hash());
        plan_.add_sized([slot, size = plan_.guards.resolve(size)](ir::SizeProgram& sizes) {
          return step::MakeInt{slot, sizes.compute(size)};
        });
        return slot;
      },
      [&](const TensorRef& tensor) { return place(tensor, memo); },
      [&](const ListRef& list) {
        if (memo != nullptr && list->slot >= 0) {
          return list->slot;
        }
        if (memo != nullptr && memo->contains(list.get())) {
          return memo->at(list.get());
        }
        std::vector<int> items;
        for (const Traced& item : list->items) {
          items.push_back(place(item, memo));
        }
        const int slot = plan_.add_slot({}, plan_.slots());
        plan_.add(step::MakeList{slot, std::move(items), types_.at(list->type)});
        return memo != nullptr ? (*memo)[list.get()] = slot : slot;
      });
}

int Outputs::place(const TensorRef& tensor, Memo* memo, bool visible) {
  if (tensor->kind == Tensor::Kind::Given) {
    return tensor->slot;
  }
  aten::supported_if(memo != nullptr || tensor->on_host || is_as_given(*tensor),
                     "the host needs a value that a kernel computes");
  has_nested = has_nested || tensor->nested_rows;
  if (const auto number = leaving_numbers_.find(tensor.get()); number != leaving_numbers_.end()) {
    Leaving& known = leaving[number->second];
    known.visible = known.visible || visible;
    return known.slot;
  }
  Leaving own{.tensor = tensor, .visible = visible};
  if (tensor->kind == Tensor::Kind::Replayed) {
    Recipe& recipe = recipes_.at(tensor.get());
    if (recipe.slot < 0) {
      recipe.slot = plan_.add_slot({}, add_replay(*recipe.instruction, recipe.arguments, memo));
    }
    own.slot = recipe.slot;
  } else if (tensor->base) {
    const int base = place(tensor->base, memo, /*visible=*/false);
    const int slot = own.slot = plan_.add_slot({}, 0);
    plan_.add_sized([=](ir::SizeProgram& sizes) {
      return step::MakeView{slot,
                            base,
                            sizes.compute(tensor->sizes),
                            sizes.compute(tensor->strides),
                            sizes.compute(tensor->offset - tensor->base->offset),
                            tensor->untracked};
    });
  } else {
    own.slot = allocate(*tensor, own.buffer);
  }
  if (memo != nullptr) {
    if (tensor->is_new_leaf) {
      plan_.add(step::RequireGradient{own.slot});
    }
    leaving_numbers_[tensor.get()] = leaving.size();
    leaving.push_back(own);
  }
  return own.slot;
}

int Outputs::allocate(const Tensor& tensor, int& buffer) {
  const DType dtype = tensor.memory->dtype;

  if (tensor.kind == Tensor::Kind::Fresh || tensor.memory->writes > 0) {
    buffer = plan_.buffers();
    plan_.program.buffers.push_back({dtype, product(tensor.sizes), 0});
    plan_.program.stores.push_back(store_fresh(tensor, buffer, plan_.guards));
  }
  const int slot = plan_.add_slot({}, 0);
  plan_.add_sized([=](ir::SizeProgram& sizes) {
    return step::Allocate{slot, buffer, scalar_type_of(dtype), sizes.compute(tensor.sizes),
                          sizes.compute(tensor.strides)};
  });
  if (tensor.memory->version > 0) {
    plan_.add(step::BumpVersion{slot, tensor.memory->version});
  }
  return slot;
}

std::vector<Traced> Outputs::replay(const Instruction& instruction,
                                    const std::vector<Traced>& arguments, const Stack& results,
                                    const std::string& name) {
  const uint64_t source = add_replay(instruction, arguments, nullptr);
  std::vector<Traced> traced;
  for (const IValue& result : results) {
    traced.emplace_back(
        aten::Outside{plan_.add_slot(result, mix(source, traced.size()),
                                     name.empty() ? "the result of " + instruction.name : name)});
  }
  return traced;
}

uint64_t Outputs::add_replay(const Instruction& instruction, const std::vector<Traced>& arguments,
                             Memo* memo) {
  std::vector<int> slots;
  uint64_t source = std::hash<std::string>()(instruction.name);
  for (const Traced& argument : arguments) {
    source = mix(source, plan_[slots.emplace_back(place(argument, memo))].source);
  }
  plan_.add(step::Replay{&instruction, std::move(slots), plan_.slots()});
  return source;
}

}  // namespace jitfuse
