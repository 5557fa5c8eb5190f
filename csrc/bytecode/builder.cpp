#include "bytecode/builder.h"

#include <ATen/core/class_type.h>

#include "support/error.h"

namespace jitfuse {

using Values = BytecodeBuilder::Values;

Values BytecodeBuilder::define(size_t count, int first) {
  Values values(count);
  std::iota(values.begin(), values.end(), lives_.size());
  lives_.insert(lives_.end(), count, {pc(), first, first - 1, first - 1, loops_.size()});
  return values;
}

Values BytecodeBuilder::use(Values values) {
  for (const int value : values) {
    ensure(-std::ssize(code_.constants_) <= value && value < std::ssize(lives_),
           "a program uses the value ", value, ", which it has not made");
    if (value >= 0) {
      Life& life = lives_[value];
      life.last = std::max(life.last, pc());
      if (life.loops < loops_.size()) {
        loops_[life.loops].push_back(value);  // every iteration needs it
      }
    }
  }
  return values;
}

Instruction& BytecodeBuilder::add(Operator called, const Values& inputs, Values outputs) {
  const Site site = called.name.empty() ? Site() : site_;
  return code_.instructions_.emplace_back(
      Instruction{std::move(called), site, use(inputs), std::move(outputs)});
}

Values BytecodeBuilder::deliver(Values outputs) {
  for (const int output : outputs) {
    lives_[output].first = pc();
    lives_[output].last = pc() - 1;
  }
  return outputs;
}

int BytecodeBuilder::input(std::string name, bool is_state) {
  ensure(pc() == 0, "the input ", name, " comes after an instruction");
  lives_[define(1, 0)[0]].variable = {std::move(name), is_state};
  return code_.inputs_++;
}

int BytecodeBuilder::constant(IValue value) {
  code_.constants_.push_back(std::move(value));
  return -static_cast<int>(code_.constants_.size());
}

void BytecodeBuilder::name(int value, std::string name) {
  if (value >= 0 && lives_.at(value).variable.name.empty()) {
    lives_[value].variable.name = std::move(name);
  }
}

Values BytecodeBuilder::call(const c10::OperatorHandle& handle, const Values& arguments) {
  const c10::FunctionSchema& schema = handle.schema();
  ensure(arguments.size() == schema.arguments().size(), schema.name(), " takes ",
         schema.arguments().size(), " arguments, and is given ", arguments.size());
  return call(Operator(handle), arguments,
              c10::fmap(schema.returns(), [](const auto& each) { return each.type(); }));
}

Values BytecodeBuilder::call(Operator called, const Values& arguments,
                             const std::vector<c10::TypePtr>& results) {
  Instruction& instruction = add(std::move(called), arguments, define(results.size(), pc() + 1));
  instruction.type = results.empty() ? nullptr : results[0];
  return instruction.outputs;
}

Values BytecodeBuilder::call_opaque(std::string name, Operation operation, const Values& arguments,
                                    size_t results, const char* obstacle) {
  Operator called(Role::Opaque);
  called.name = std::move(name);
  called.obstacle = obstacle;
  called.has_effect = true;
  called.operation = std::move(operation);
  return call(std::move(called), arguments, std::vector<c10::TypePtr>(results));
}

int BytecodeBuilder::pack(const c10::TypePtr& type, const Values& items) {
  const auto make = [type, count = items.size()](Stack& stack) {
    stack.push_back(make_container(type, torch::jit::pop(stack, count)));
  };
  const char* name = type->castRaw<c10::TupleType>()   ? "prim::TupleConstruct"
                     : type->castRaw<c10::DictType>()  ? "prim::DictConstruct"
                     : type->castRaw<c10::ClassType>() ? "prim::CreateObject"
                                                       : "prim::ListConstruct";
  return call({name, nullptr, make}, items, {type})[0];
}

Values BytecodeBuilder::unpack(int sequence, size_t count) {
  const auto spread = [count](Stack& stack) {
    const IValue whole = torch::jit::pop(stack);
    const c10::ArrayRef<IValue> items = items_of(whole);
    TORCH_CHECK(items.size() == count, "Expected ", count, " elements in a list but found ",
                items.size());
    stack.insert(stack.end(), items.begin(), items.end());
  };
  return call({"prim::ListUnpack", nullptr, spread}, {sequence}, std::vector<c10::TypePtr>(count));
}

int BytecodeBuilder::attribute(int object, size_t slot) {
  const auto get = [slot](Stack& stack) {
    stack.back() = IValue(stack.back().toObjectRef().getSlot(slot));
  };
  Instruction& instruction = add({"prim::GetAttr", nullptr, get}, {object}, define(1, pc() + 1));
  instruction.attribute = slot;
  lives_[instruction.outputs[0]].variable.is_state = true;
  return instruction.outputs[0];
}

void BytecodeBuilder::set_attribute(int object, size_t slot, int value) {
  const auto set = [slot](Stack& stack) {
    const Stack given = torch::jit::pop(stack, 2);
    given[0].toObjectRef().setSlot(slot, given[1]);
  };
  add({"prim::SetAttr", nullptr, set}, {object, value}, {}).attribute = slot;
}

void BytecodeBuilder::protect(int value, Operation clean_up) {
  protecting_.push_back({pc(), 0, value, std::move(clean_up)});
}

void BytecodeBuilder::end_protection() {
  ensure(!protecting_.empty(), "a protection ends that has not begun");
  Bytecode::Protection& ended = code_.protections_.emplace_back(std::move(protecting_.back()));
  protecting_.pop_back();
  ended.end = pc();
  use({ended.input});
}

Values BytecodeBuilder::branch(int condition, size_t results,
                               const std::function<Values(bool)>& block) {
  const Values outputs = define(results, pc());
  const int test = pc();
  add(Operator(Role::Branch), {condition}, {});
  for (const bool taken : {true, false}) {
    code_.instructions_[test].target = pc();
    const Values given = block(taken);
    ensure(given.size() == results, "a branch gives ", given.size(), " values, and not ", results);
    add(Operator(Role::Jump), given, outputs);
  }
  const int otherwise = code_.instructions_[test].target;
  code_.instructions_[otherwise - 1].target = code_.instructions_.back().target = pc();
  return deliver(outputs);
}

Values BytecodeBuilder::loop(const Values& start, const std::function<Values(Values)>& body) {
  ensure(start.size() >= 2, "a loop needs a count and a condition");
  const Values outputs = define(start.size() - 2, pc());
  const int test = pc() + 1;
  add(Operator(Role::EnterLoop), start, {});
  loops_.emplace_back();
  const Values state = define(start.size(), test);  // the counter, the condition, what is carried
  code_.instructions_.back().outputs = state;
  Values given = state;
  given.insert(given.begin() + 1, start[0]);
  add(Operator(Role::TestLoop), given, outputs);
  given.erase(given.begin() + 1, given.begin() + 3);
  given = body(given);
  given.insert(given.begin(), state[0]);
  ensure(given.size() == state.size(),
         "a loop's body gives another number of values than it takes");
  add(Operator(Role::RepeatLoop), given, state).target = test;
  code_.instructions_[test].target = pc();
  for (const int value : loops_.back()) {
    lives_[value].last = pc() - 1;
  }
  for (const int value : state) {
    lives_[value].reserved_from = test - 1;
    lives_[value].reserved_until = pc() - 1;
  }
  loops_.pop_back();
  return deliver(outputs);
}

Bytecode BytecodeBuilder::finish(const Values& results) {
  code_.results_ = use(results);
  std::vector<int> slots(lives_.size());
  std::multimap<int, int> busy_until;
  for (size_t number = 0; number < lives_.size(); ++number) {
    const Life& life = lives_[number];
    const bool is_input = std::cmp_less(number, code_.inputs_);
    if (!is_input && !busy_until.empty() && busy_until.begin()->first < life.reserved_from) {
      slots[number] = busy_until.extract(busy_until.begin()).mapped();
    } else {
      slots[number] = static_cast<int>(code_.slots_++);
    }
    busy_until.emplace(std::max({life.last, life.reserved_until, 0}), slots[number]);
    code_.lifetimes_.push_back({slots[number], life.first, life.last, life.variable});
    if (life.last + 1 < pc()) {
      code_.instructions_[life.last + 1].dying.push_back(slots[number]);
    }
  }
  const auto rename = [&](std::vector<int>& numbers) {
    for (int& number : numbers) {
      number = number >= 0 ? slots[number] : number;
    }
  };
  for (Instruction& instruction : code_.instructions_) {
    rename(instruction.inputs);
    rename(instruction.outputs);
  }
  rename(code_.results_);
  for (Bytecode::Protection& each : code_.protections_) {
    each.input = each.input >= 0 ? slots[each.input] : each.input;
  }
  code_.slots_ += Bytecode::kReadingSlots;
  return std::move(code_);
}

}  // namespace jitfuse
