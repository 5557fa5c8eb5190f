#include "trace/containers.h"

#include "trace/tensor_tracer.h"

namespace jitfuse {
namespace {

/// Each length of a container that the plan changes is another plan, and a long one is a cache.
constexpr size_t kMostShadowed = 256;

bool picks_item(const std::string& name) {
  return name == "prim::TupleIndex" || name == "aten::select.t" ||
         name.starts_with("aten::__getitem__.");
}

/// Floats that stand for traced items, so that an operator can show where it moves them. No key and
/// no other result is a float.
class Tokens {
 public:
  Tokens(Inputs& inputs, Outputs& outputs) : inputs_(inputs), outputs_(outputs) {}

  IValue of(const Traced& item) {
    items_.push_back(item);
    return static_cast<double>(items_.size() - 1);
  }

  std::vector<Traced> contents_behind(const IValue& container, const c10::TypePtr& item_type) {
    return c10::fmap(contents_of(container),
                     [&](const IValue& each) { return behind(each, item_type); });
  }

  /// `type` is that of the real value.
  Traced behind(const IValue& value, const c10::TypePtr& type) {
    if (value.isDouble()) {
      return items_[static_cast<size_t>(value.toDouble())];
    }
    if (!value.isList() && !value.isTuple() && !value.isGenericDict()) {
      return inputs_.constant(value);
    }
    return std::make_shared<aten::List>(
        aten::List{contents_behind(value, value.isList() ? type->containedType(0) : nullptr),
                   outputs_.type_number(type)});
  }

 private:
  Inputs& inputs_;
  Outputs& outputs_;
  std::vector<Traced> items_;
};

}  // namespace

std::vector<Traced> ContainerTracer::trace(const Instruction& instruction, Results arguments,
                                           Stack& values) {
  const std::string& name = instruction.name;
  if (name == "prim::DictConstruct" || name == "aten::dict") {
    rehearse(instruction, values);
    return construct_dict(instruction, arguments);
  }
  if (const auto* outside = std::get_if<aten::Outside>(arguments.data());
      outside != nullptr && instruction.schema->is_mutable()) {
    const bool has_index =
        values.size() > 1 && values[1].isInt() &&
        instruction.schema->arguments()[1].type()->kind() == c10::TypeKind::IntType;
    aten::supported_if(
        contents_of(values[0]).size() <= kMostShadowed &&
            !(has_index && recorder_.plan.has_varied(inputs_.look(arguments[1]))),
        "it changes a list or dict from outside that is long, or at changing places");
    const Effects::Shadow& shadow =
        recorder_.effects.add_shadow(*outside, std::get<ListRef>(inputs_.look(*outside))->items);
    arguments[0] = shadow.traced;
    values[0] = shadow.rehearsed;
  }
  const auto* own = std::get_if<ListRef>(arguments.data());
  if (own == nullptr &&
      (instruction.role == Role::Dictionary || picks_item(name) || name == "aten::len.t")) {
    return ask_outside(instruction, arguments, values);  // so that any length will do
  }
  aten::supported_if(own != nullptr || !instruction.schema->is_mutable(), "it changes a constant");
  rehearse(instruction, values);
  if (instruction.role == Role::Container && picks_item(name)) {
    const int64_t index = fixed(arguments[1]).toInt();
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

std::vector<Traced> ContainerTracer::ask_outside(const Instruction& instruction,
                                                 const Results& arguments, Stack& values) {
  const auto* outside = std::get_if<aten::Outside>(arguments.data());
  const bool picks = outside != nullptr && arguments.size() == 2 &&
                     inputs_.is_constant(arguments[1]) &&
                     (picks_item(instruction.name) || instruction.name.starts_with("aten::get."));
  const std::string name = picks ? name_of_item(recorder_.plan[outside->slot].name, values[1]) : "";
  rehearse(instruction, values);
  if (!picks) {
    return recorder_.fold_or_replay(instruction, arguments, values);
  }
  const std::pair key(outside->slot, instruction.name + name);
  if (!picked_.contains(key)) {
    picked_.emplace(key, recorder_.outputs.replay(instruction, arguments, values, name)[0]);
  }
  return {picked_.at(key)};
}

/// A key or an index, which later calls must have too.
IValue ContainerTracer::fixed(const Traced& value) {
  const Traced seen = inputs_.look(value);
  if (const auto* number = std::get_if<Size>(&seen)) {
    return recorder_.plan.guards.pin(*number);
  }
  const auto* text = std::get_if<std::string>(&seen);
  aten::supported_if(text != nullptr || std::holds_alternative<aten::None>(seen),
                     "the key is neither an int nor a string");
  return text != nullptr ? IValue(*text) : IValue();
}

std::vector<Traced> ContainerTracer::construct_dict(const Instruction& instruction,
                                                    const Results& arguments) {
  Tokens tokens(inputs_, recorder_.outputs);
  Stack items;
  for (size_t at = 0; at < arguments.size(); ++at) {
    items.push_back(at % 2 == 0 ? fixed(arguments[at]) : tokens.of(arguments[at]));
  }
  const auto type =
      c10::DictType::create(instruction.type->containedType(0), c10::FloatType::get());
  return {tokens.behind(make_container(type, std::move(items)), instruction.type)};
}

std::vector<Traced> ContainerTracer::shuffle_items(const Instruction& instruction,
                                                   const Results& arguments) {
  Tokens tokens(inputs_, recorder_.outputs);
  Stack stack;
  for (size_t at = 0; at < arguments.size(); ++at) {
    const c10::TypePtr& type = instruction.schema->arguments()[at].type();
    const bool is_dict = type->kind() == c10::TypeKind::DictType;
    if (type->kind() == c10::TypeKind::VarType) {
      stack.push_back(tokens.of(arguments[at]));
    } else if (is_dict || type->kind() == c10::TypeKind::ListType) {
      Stack items;
      for (const Traced& item : Results(std::get<ListRef>(inputs_.look(arguments[at]))->items)) {
        items.push_back(is_dict && items.size() % 2 == 0 ? fixed(item) : tokens.of(item));
      }
      const c10::TypePtr token = c10::FloatType::get();
      stack.push_back(make_container(is_dict ? c10::DictType::create(type->containedType(0), token)
                                             : c10::TypePtr(c10::ListType::create(token)),
                                     std::move(items)));
    } else {
      stack.push_back(fixed(arguments[at]));
    }
  }
  const IValue first = stack[0];
  instruction(stack);
  if (!instruction.schema->is_mutable()) {
    return {tokens.behind(stack[0], instruction.type)};
  }
  std::get<ListRef>(arguments[0])->items = tokens.contents_behind(first, nullptr);
  if (stack.empty()) {
    return {};
  }
  return {stack[0].isSameIdentity(first) ? arguments[0]
                                         : tokens.behind(stack[0], instruction.type)};
}

}  // namespace jitfuse
