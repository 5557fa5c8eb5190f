#include "bytecode/bytecode.h"

#include <ATen/core/class_type.h>

#include "support/scratch.h"

namespace jitfuse {
namespace {

void call(const Instruction& instruction, Stack& values) {
  try {
    instruction(values);
  } catch (c10::Error& error) {
    instruction.raise ? instruction.raise()
                      : error.add_context(str("at ", locate(instruction.line)));
    throw;
  } catch (const std::exception&) {
    instruction.raise ? instruction.raise() : void();
    throw;
  }
}

}  // namespace

bool Bytecode::writes() const {
  return std::ranges::any_of(instructions_,
                             [](const Instruction& each) { return !each.meaning.written.empty(); });
}

std::vector<bool> Bytecode::leads_to_kernels() const {
  std::vector<bool> leads(size() + 1);
  for (bool has_grown = true; std::exchange(has_grown, false);) {  // once more for a loop
    for (int pc = size() - 1; pc >= 0; --pc) {
      const Instruction& each = instructions_[pc];
      const bool jumps = each.is_control() && each.role != Role::EnterLoop;
      const bool goes_on =
          each.role != Role::Opaque && each.role != Role::Jump && each.role != Role::RepeatLoop;
      if (!leads[pc] &&
          (each.computes() || (jumps && leads[each.target]) || (goes_on && leads[pc + 1]))) {
        leads[pc] = has_grown = true;
      }
    }
  }
  return leads;
}

void Bytecode::unwind(int pc, const Frame& frame) const {
  for (const auto& [begin, end, input, clean_up] : protections_) {
    if (begin <= pc && pc < end) {
      Stack stack{read(input, frame)};
      clean_up(stack);
    }
  }
}

void Bytecode::load(Stack& stack, Frame& frame) const {
  std::move(stack.end() - inputs_, stack.end(), std::back_inserter(frame));
  torch::jit::drop(stack, inputs_);
  frame.resize(slots_);
}

void Bytecode::unload(const Frame& frame, Stack& stack) const {
  for (const int result : results_) {
    stack.push_back(read(result, frame));
  }
}

std::vector<int> Bytecode::live_at(int pc) const {
  std::vector<int> live;
  for (const Lifetime& lifetime : lifetimes_) {
    if (lifetime.first <= pc && pc <= lifetime.last) {
      live.push_back(lifetime.slot);
    }
  }
  return live;
}

auto Bytecode::variables_at(int pc) const -> std::vector<Variable> {
  std::vector<Variable> variables(slots_);
  variables[reading().subject].name = "the tensor that was counted in";
  variables[reading().question].name = "the kind of count";
  variables[reading().count].name = "the count";
  for (const Lifetime& lifetime : lifetimes_) {
    if (lifetime.first <= pc && pc <= lifetime.last) {
      variables[lifetime.slot] = lifetime.variable;
    }
  }
  return variables;
}

Stack Bytecode::arguments(int pc, const Frame& frame) const {
  return c10::fmap(instructions_[pc].inputs, [&](int input) { return read(input, frame); });
}

int Bytecode::step(int pc, Frame& frame) const {
  const Instruction& instruction = instructions_[pc];
  Scratch<IValue> scratch;
  Stack& values = *scratch;
  for (const int input : instruction.inputs) {
    values.push_back(read(input, frame));
  }
  int next = instruction.target;
  switch (instruction.role) {
    case Role::Jump:
      break;
    case Role::Branch:
      return arrive(values[0].toBool() ? pc + 1 : next, frame);
    case Role::EnterLoop:
      values[0] = 0;
      next = pc + 1;
      break;
    case Role::TestLoop:
      if (values[2].toBool() && values[0].toInt() < values[1].toInt()) {
        return arrive(pc + 1, frame);
      }
      values.erase(values.begin(), values.begin() + 3);
      break;
    case Role::RepeatLoop:
      values[0] = values[0].toInt() + 1;
      break;
    default:
      call(instruction, values);
      next = pc + 1;
  }
  for (size_t at = 0; at < values.size(); ++at) {
    frame[instruction.outputs[at]] = std::move(values[at]);
  }
  return arrive(next, frame);
}

int Bytecode::finish(int pc, Stack results, Frame& frame) const {
  for (size_t at = 0; at < results.size(); ++at) {
    frame[instructions_[pc].outputs[at]] = std::move(results[at]);
  }
  return arrive(pc + 1, frame);
}

int Bytecode::arrive(int pc, Frame& frame) const {
  if (pc < size()) {
    for (const int slot : instructions_[pc].dying) {
      frame[slot] = IValue();
    }
  }
  return pc;
}

IValue make_container(const c10::TypePtr& type, Stack items) {
  if (const auto* tuple = type->castRaw<c10::TupleType>()) {
    return tuple->name() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                         : c10::ivalue::Tuple::create(std::move(items));
  }
  if (const auto own = type->cast<c10::ClassType>()) {
    auto object = c10::ivalue::Object::create(own, items.size());
    for (size_t at = 0; at < items.size(); ++at) {
      object->setSlot(at, std::move(items[at]));
    }
    return object;
  }
  const auto* entry = type->castRaw<c10::DictType>();
  IValue container =
      entry != nullptr ? IValue(c10::impl::GenericDict(entry->getKeyType(), entry->getValueType()))
                       : IValue(c10::impl::GenericList(type->containedType(0)));
  refill(container, std::move(items));
  return container;
}

Stack contents_of(const IValue& container) {
  if (!container.isGenericDict()) {
    return items_of(container).vec();
  }
  Stack items;
  for (const auto& entry : container.toGenericDict()) {
    items.insert(items.end(), {entry.key(), entry.value()});
  }
  return items;
}

void refill(const IValue& container, Stack items) {
  if (container.isList()) {
    c10::impl::GenericList list = container.toList();
    list.clear();
    list.reserve(items.size());
    std::move(items.begin(), items.end(), std::back_inserter(list));
    return;
  }
  const c10::impl::GenericDict dict = container.toGenericDict();
  dict.clear();
  for (size_t at = 0; at < items.size(); at += 2) {
    dict.insert_or_assign(std::move(items[at]), std::move(items[at + 1]));
  }
}

c10::ArrayRef<IValue> items_of(const IValue& sequence) {
  return sequence.isList() ? sequence.toListRef() : sequence.toTupleRef().elements().asArrayRef();
}

}  // namespace jitfuse
