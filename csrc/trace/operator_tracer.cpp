#include "trace/operator_tracer.h"

#include <ATen/core/Tensor.h>

#include "aten/table.h"
#include "trace/foreign.h"
#include "trace/inner_gradients.h"
#include "trace/scalars.h"

namespace jitfuse {

std::vector<Traced> OperatorTracer::trace(const Instruction& instruction, Results arguments,
                                          Stack& values) {
  for (size_t at = 0; at < arguments.size(); ++at) {
    if (const Effects::Shadow* shadow = recorder_.effects.shadow_of(arguments[at])) {
      arguments[at] = shadow->traced;
      values[at] = shadow->rehearsed;
    }
  }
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
    case Role::Lowered: {
      Results results = tensors_.trace(instruction, arguments, values);
      size_tensors_.note(instruction, arguments, results[0]);
      return results;
    }
    case Role::Foreign:
      return trace_foreign(tensors_, recorder_, instruction, arguments, values);
    case Role::Gradient:
      return trace_gradient(tensors_, recorder_, instruction, arguments, values);
    case Role::Scalar:
      return trace_scalar(instruction, arguments, values);
    case Role::Container:
    case Role::Dictionary:
      return containers_.trace(instruction, arguments, values);
    case Role::Inspect:
      return trace_inspection(instruction, arguments, values);
    case Role::Mode:
      return trace_mode(instruction, arguments, values);
    case Role::Number: {
      const auto* tensor = std::get_if<TensorRef>(arguments.data());
      aten::supported_if(tensor != nullptr && (*tensor)->on_host,
                         "it reads a tensor's value on the host");
      rehearse(instruction, values);
      const std::optional<Size> size = values[0].isInt() ? size_tensors_.size_of(*tensor) : std::nullopt;
      return size ? Results{*size} : recorder_.outputs.replay(instruction, arguments, values);
    }
    case Role::Attribute:
    case Role::SetAttribute:
      return trace_attribute(instruction, arguments, values);
    case Role::Construct:
      rehearse(instruction, values);
      return {std::make_shared<aten::List>(
          aten::List{arguments, recorder_.outputs.type_number(instruction.type)})};
    case Role::Unpack:
      rehearse(instruction, values);
      return std::get<ListRef>(inputs_.look(arguments[0]))->items;
    default:
      throw aten::Unsupported(instruction.obstacle != nullptr ? instruction.obstacle : "");
  }
}

std::vector<Traced> OperatorTracer::trace_attribute(const Instruction& instruction,
                                                    const Results& arguments, Stack& values) {
  const auto* own = std::get_if<ListRef>(arguments.data());
  const size_t attribute = instruction.attribute;
  if (instruction.role == Role::Attribute) {
    rehearse(instruction, values);
    return {own != nullptr ? (*own)->items[attribute]
                           : recorder_.effects.attribute(arguments[0], attribute, values[0])};
  }
  if (own != nullptr) {
    (*own)->items[attribute] = arguments[1];
    rehearse(instruction, values);
  } else {
    recorder_.effects.assign(arguments[0], attribute, arguments[1], values[1]);
    values.clear();
  }
  return {};
}

/// The plan's own mode fixes every answer.
std::vector<Traced> OperatorTracer::trace_mode(const Instruction& instruction,
                                               const Results& arguments, Stack& values) {
  for (const Traced& argument : arguments) {
    const Traced seen = inputs_.look(argument);
    const auto* device = std::get_if<std::string>(&seen);
    aten::supported_if(device == nullptr || *device == "cuda" || *device == "cpu",
                       "it asks about another kind of device");
  }
  rehearse(instruction, values);
  return c10::fmap(values, [&](const IValue& answer) { return inputs_.constant(answer); });
}

std::vector<Traced> OperatorTracer::trace_scalar(const Instruction& instruction,
                                                 const Results& arguments, Stack& values) {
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
          (size->weight() <= kHeaviestSize && guards_.hint(*size) == values[0].toInt())) {
        return {std::move(result)};
      }
    }
  }
  return recorder_.fold_or_replay(instruction, arguments, values);
}

std::vector<Traced> OperatorTracer::trace_inspection(const Instruction& instruction,
                                                     const Results& arguments, Stack& values) {
  rehearse(instruction, values);
  // What was made here has a type that is known, and is not None.
  const auto is_made_here = [](const Traced& value) {
    return std::holds_alternative<TensorRef>(value) || std::holds_alternative<ListRef>(value);
  };
  if (std::ranges::none_of(arguments, is_made_here)) {
    return recorder_.fold_or_replay(instruction, arguments, values);
  }
  aten::supported_if(arguments.size() == 1 || std::holds_alternative<aten::None>(arguments[0]) ||
                         std::holds_alternative<aten::None>(arguments[1]),
                     "it compares the identity of values that are made in the region");
  return {inputs_.constant(values[0])};
}

}  // namespace jitfuse
