#include "trace/operator_tracer.h"

#include <ATen/core/Tensor.h>

#include "aten/table.h"
#include "trace/scalars.h"

namespace jitfuse {
namespace {

/// Where a dict has `key`, or else the number of its items.
size_t position_of(const aten::List& dict, const Traced& key) {
  const auto is_key = [&](const Traced& other) {
    const auto* number = std::get_if<Size>(&key);
    return number != nullptr ? std::get<Size>(other) == *number
                             : std::get<std::string>(other) == std::get<std::string>(key);
  };
  size_t at = 0;
  while (at < dict.items.size() && !is_key(dict.items[at])) {
    at += 2;
  }
  return at;
}

void assign(aten::List& dict, const Traced& key, const Traced& value) {
  const size_t at = position_of(dict, key);
  dict.items.resize(std::max(dict.items.size(), at + 2));
  dict.items[at] = key;
  dict.items[at + 1] = value;
}

bool is_type_variable(const c10::Argument& argument) {
  return argument.type()->kind() == c10::TypeKind::VarType;
}

}  // namespace

std::vector<Traced> OperatorTracer::trace(const Instruction& instruction, const Results& arguments,
                                          Stack& values) {
  if (const auto* list = instruction.name == "aten::append.t"
                             ? std::get_if<aten::Outside>(arguments.data())
                             : nullptr) {
    recorder_.effects.append(*list, arguments[1]);
    values.pop_back();
    return {*list};
  }
  for (const Traced& argument : arguments) {
    recorder_.aliasing.require_current(argument);
  }
  switch (instruction.role) {
    case Role::Lowered:
      return tensors_.trace(instruction, arguments, values);
    case Role::Scalar:
      return trace_scalar(instruction, arguments, values);
    case Role::Container:
      return trace_container(instruction, arguments, values);
    case Role::Inspect:
      return trace_inspection(instruction, arguments, values);
    case Role::Dictionary:
      return trace_dictionary(instruction, arguments, values);
    case Role::Number: {
      const auto* tensor = std::get_if<TensorRef>(arguments.data());
      aten::supported_if(tensor != nullptr && (*tensor)->on_host,
                         "it reads a tensor's value on the host");
      rehearse(instruction, values);
      return recorder_.outputs.replay(instruction, arguments, values);
    }
    case Role::SetAttribute:
      recorder_.effects.assign(arguments[0], instruction.attribute, arguments[1], values[1]);
      values.clear();
      return {};
    case Role::Opaque:
      throw aten::Unsupported(instruction.handle ? "it has no lowering" : "it is an opaque call");
    default:
      rehearse(instruction, values);
  }
  if (instruction.role == Role::Construct) {
    return {std::make_shared<aten::List>(
        aten::List{arguments, recorder_.outputs.type_number(instruction.type)})};
  }
  if (instruction.role == Role::Attribute) {
    return {recorder_.effects.attribute(arguments[0], instruction.attribute, values[0])};
  }
  return std::get<ListRef>(inputs_.look(arguments[0]))->items;
}

std::vector<Traced> OperatorTracer::fold_or_replay(const Instruction& instruction,
                                                   const Results& arguments, const Stack& results) {
  const bool known =
      std::ranges::all_of(arguments, [&](const Traced& each) { return inputs_.is_constant(each); });
  // A list that is made here may be changed later, so each call needs its own.
  if (!known || std::ranges::any_of(results, std::mem_fn(&IValue::isList))) {
    return recorder_.outputs.replay(instruction, arguments, results);
  }
  Results folded;
  for (const IValue& result : results) {
    folded.push_back(inputs_.constant(result));
  }
  return folded;
}

std::vector<Traced> OperatorTracer::trace_scalar(const Instruction& instruction,
                                                 const Results& arguments, Stack& values) {
  /// Arithmetic that has grown past this is no size, and is not worth reasoning about.
  constexpr int64_t kHeaviest = 64;
  for (const Traced& argument : arguments) {
    recorder_.aliasing.require_current_within(argument);
  }
  rehearse(instruction, values);
  if (const ScalarRule* rule = find_scalar_rule(instruction.name)) {
    Results seen;
    for (const Traced& argument : arguments) {
      seen.push_back(inputs_.look_deep(argument));
    }
    if (cannot_wrap(instruction.name, seen, guards_)) {
      Traced result = (*rule)(seen, guards_);
      const Size* size = std::get_if<Size>(&result);
      if (size == nullptr ||
          (size->weight() <= kHeaviest && guards_.hint(*size) == values[0].toInt())) {
        return {std::move(result)};
      }
    }
  }
  return fold_or_replay(instruction, arguments, values);
}

std::vector<Traced> OperatorTracer::trace_inspection(const Instruction& instruction,
                                                     const Results& arguments, Stack& values) {
  rehearse(instruction, values);
  // What was made here has a type that is known, and is not None.
  const auto is_made_here = [](const Traced& value) {
    return std::holds_alternative<TensorRef>(value) || std::holds_alternative<ListRef>(value);
  };
  if (std::ranges::none_of(arguments, is_made_here)) {
    return fold_or_replay(instruction, arguments, values);
  }
  aten::supported_if(arguments.size() == 1 || std::holds_alternative<aten::None>(arguments[0]) ||
                         std::holds_alternative<aten::None>(arguments[1]),
                     "it compares the identity of values that are made in the region");
  return {inputs_.constant(values[0])};
}

std::vector<Traced> OperatorTracer::trace_container(const Instruction& instruction,
                                                    const Results& arguments, Stack& values) {
  const std::string& name = instruction.name;
  const auto* own = std::get_if<ListRef>(arguments.data());
  // A list from outside is the caller's, and a rehearsal must not change it.
  aten::supported_if(own != nullptr || !instruction.schema->is_mutable(),
                     "it changes a list that came from outside");
  rehearse(instruction, values);

  const bool picks =
      name == "prim::TupleIndex" || name == "aten::__getitem__.t" || name == "aten::select.t";
  if (own == nullptr && (picks || name == "aten::len.t")) {
    return fold_or_replay(instruction, arguments, values);  // so that any length will do
  }
  if (picks) {
    const int64_t index = guards_.pin(std::get<Size>(inputs_.look(arguments[1])));
    return {(*own)->items[index < 0 ? index + std::ssize((*own)->items) : index]};
  }
  if (name == "aten::len.t") {
    return {Size(std::ssize((*own)->items))};
  }
  if (name == "aten::append.t") {
    (*own)->items.push_back(arguments[1]);
    return {*own};
  }
  return shuffle_items(instruction, arguments);
}

/// A dict that is made here has fixed keys. One from outside is asked again on each call.
std::vector<Traced> OperatorTracer::trace_dictionary(const Instruction& instruction,
                                                     const Results& arguments, Stack& values) {
  const auto is = [&](std::string_view stem) {
    return instruction.name.starts_with(str("aten::", stem, "."));
  };
  const auto make = [&](const c10::TypePtr& type, Results items) {
    return std::make_shared<aten::List>(
        aten::List{std::move(items), recorder_.outputs.type_number(type)});
  };
  if (instruction.name == "prim::DictConstruct" || instruction.name == "aten::dict") {
    const ListRef dict = make(instruction.type, {});
    for (size_t at = 0; at < arguments.size(); at += 2) {
      assign(*dict, key_of(arguments[at]), arguments[at + 1]);
    }
    rehearse(instruction, values);
    return {dict};
  }
  const auto* own = std::get_if<ListRef>(arguments.data());
  aten::supported_if(own != nullptr || !instruction.schema->is_mutable(),
                     "it changes a dict that came from outside");
  const Traced key = own != nullptr && arguments.size() > 1 ? key_of(arguments[1]) : aten::None{};
  rehearse(instruction, values);
  if (own == nullptr) {
    return recorder_.outputs.replay(instruction, arguments, values);
  }

  const Results& items = (*own)->items;
  if (is("_set_item")) {
    assign(**own, key, arguments[2]);
    return {};
  }
  if (is("len") || is("__contains__")) {
    return {inputs_.constant(values[0])};
  }
  if (is("get") || is("__getitem__")) {
    const size_t at = position_of(**own, key);
    return {at < items.size() ? items[at + 1] : arguments.size() > 2 ? arguments[2] : aten::None{}};
  }
  if (is("copy")) {
    return {make(instruction.type, items)};
  }
  Results listed;
  for (size_t at = 0; at < items.size(); at += 2) {
    listed.push_back(is("items")
                         ? make(instruction.type->containedType(0), {items[at], items[at + 1]})
                         : items[is("keys") ? at : at + 1]);
  }
  return {make(instruction.type, listed)};
}

Traced OperatorTracer::key_of(const Traced& value) {
  Traced key = inputs_.look(value);
  if (const auto* number = std::get_if<Size>(&key)) {
    return Size(guards_.pin(*number));
  }
  aten::supported_if(std::holds_alternative<std::string>(key),
                     "the key is neither an int nor a string");
  return key;
}

/// Runs the operator on lists of numbers that stand for the items, and sees where they go.
std::vector<Traced> OperatorTracer::shuffle_items(const Instruction& instruction,
                                                  const Results& arguments) {
  std::vector<Traced> items;
  const auto token = [&](const Traced& item) {
    items.push_back(item);
    return IValue(std::ssize(items) - 1);
  };
  const auto items_behind = [&](const IValue& tokens) {
    std::vector<Traced> found;
    for (const IValue& each : tokens.toListRef()) {
      found.push_back(items[each.toInt()]);
    }
    return found;
  };
  Stack stack;
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (is_type_variable(instruction.schema->arguments()[at])) {
      stack.push_back(token(arguments[at]));
      continue;
    }
    const Traced seen = inputs_.look(arguments[at]);
    if (const auto* list = std::get_if<ListRef>(&seen)) {
      c10::impl::GenericList tokens(c10::IntType::get());
      for (const Traced& item : (*list)->items) {
        tokens.push_back(token(item));
      }
      stack.emplace_back(std::move(tokens));
    } else if (const auto* number = std::get_if<Size>(&seen)) {
      stack.emplace_back(guards_.pin(*number));
    } else {
      stack.emplace_back();
    }
  }
  const IValue first = stack[0];
  instruction(stack);
  const bool changes = instruction.schema->is_mutable();
  if (changes) {
    std::get<ListRef>(arguments[0])->items = items_behind(first);
  }
  if (stack.empty()) {
    return {};
  }
  if (!stack[0].isList()) {
    return {items[stack[0].toInt()]};
  }
  return {changes ? arguments[0]
                  : std::make_shared<aten::List>(aten::List{
                        items_behind(stack[0]), recorder_.outputs.type_number(instruction.type)})};
}

}  // namespace jitfuse
