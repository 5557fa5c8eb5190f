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
    case Role::Number:
      return trace_number(instruction, arguments, values);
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

/// What the plan has not computed can be read before it starts, among its guards.
std::vector<Traced> OperatorTracer::trace_number(const Instruction& instruction,
                                                 const Results& arguments, Stack& values) {
  /// Each plan that a call tries would wait for the device again.
  constexpr int kMostReadingPlans = 3;
  const auto* made = std::get_if<TensorRef>(arguments.data());
  Traced tensor = arguments[0];
  const bool is_computed_on_device = made != nullptr && !(*made)->on_host && !is_as_given(**made);
  const c10::TypeKind result = instruction.schema->returns()[0].type()->kind();
  const bool is_int = result == c10::TypeKind::IntType || result == c10::TypeKind::NumberType;
  if (const auto size =
          is_computed_on_device && is_int ? size_tensors_.size_of(tensor) : std::nullopt) {
    rehearse(instruction, values);
    return {*size};
  }
  if (made == nullptr || !(*made)->on_host) {
    const at::Tensor& real = values[0].toTensor();
    aten::supported_if(TensorKind::of(real).is_plain() &&
                           (real.is_cuda() || recorder_.plan.mode.emulating) &&
                           !recorder_.plan.has_read_device &&
                           recorder_.plan.experience.reading_plans < kMostReadingPlans &&
                           (made == nullptr || is_as_given(**made)),
                       instruction.obstacle);
    tensor = tensors_.look_on_device(tensor, real);
    aten::supported_if(is_as_given(*std::get<TensorRef>(tensor)), instruction.obstacle);
    recorder_.plan.has_read_device = true;
  }
  rehearse(instruction, values);
  const std::optional<Size> size = values[0].isInt() ? size_tensors_.size_of(tensor) : std::nullopt;
  return size ? Results{*size} : recorder_.outputs.replay(instruction, {tensor}, values);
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
  // What was made here has a type that is known, is not None, and is nothing but itself.
  const auto made_here = [](const Traced& value) -> const void* {
    const auto* tensor = std::get_if<TensorRef>(&value);
    const auto* list = std::get_if<ListRef>(&value);
    return list != nullptr ? static_cast<const void*>(list->get())
           : tensor != nullptr && (*tensor)->kind != aten::Tensor::Kind::Given ? tensor->get()
                                                                               : nullptr;
  };
  for (size_t at = 0; at < arguments.size(); ++at) {
    const auto* tensor = std::get_if<TensorRef>(&arguments[at]);
    if (tensor != nullptr && made_here(*tensor) == nullptr) {
      values[at] = recorder_.plan[(*tensor)->slot].value;  // and not its stand-in
    }
  }
  rehearse(instruction, values);
  if (std::ranges::none_of(arguments, made_here)) {
    return recorder_.fold_or_replay(instruction, arguments, values);
  }
  if (arguments.size() == 2) {
    values[0] = (made_here(arguments[0]) == made_here(arguments[1])) ==
                (instruction.name == "aten::__is__");
  }
  return {inputs_.constant(values[0])};
}

}  // namespace jitfuse
