#include "bytecode/bytecode.h"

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

std::vector<std::string> Bytecode::names_at(int pc) const {
  std::vector<std::string> names(slots_);
  for (const Lifetime& lifetime : lifetimes_) {
    if (lifetime.first <= pc && pc <= lifetime.last) {
      names[lifetime.slot] = lifetime.name;
    }
  }
  return names;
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
  if (const auto* entry = type->castRaw<c10::DictType>()) {
    c10::impl::GenericDict dict(entry->getKeyType(), entry->getValueType());
    for (size_t at = 0; at < items.size(); at += 2) {
      dict.insert_or_assign(items[at], items[at + 1]);
    }
    return dict;
  }
  c10::impl::GenericList list(type->containedType(0));
  list.reserve(items.size());
  std::move(items.begin(), items.end(), std::back_inserter(list));
  return list;
}

c10::ArrayRef<IValue> items_of(const IValue& sequence) {
  return sequence.isList() ? sequence.toListRef() : sequence.toTupleRef().elements().asArrayRef();
}

}  // namespace jitfuse
