#include "script/operator_tracer.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/ops/result_type.h>

#include "aten/table.h"
#include "script/scalars.h"
#include "support/error.h"

namespace jitfuse::script {

using aten::ListRef;
using aten::Traced;
using ir::Size;

namespace {

void rehearse(const Instruction& instruction, Stack& values) {
  try {
    instruction.run(values);
  } catch (const std::exception&) {
    throw Postponed();
  }
}

std::vector<at::Tensor> tensors_in(const Stack& values) {
  std::vector<at::Tensor> tensors;
  for (const IValue& value : values) {
    for (const IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef<IValue>(value)) {
      if (item.isTensor()) {
        tensors.push_back(item.toTensor());
      }
    }
  }
  return tensors;
}

std::optional<ir::DType> promoted(const Stack& arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  return dtype_of(arguments[1].isTensor() ? at::result_type(first, arguments[1].toTensor())
                                          : at::result_type(first, arguments[1].toScalar()));
}

/// Whether a lowering takes this argument as it is in the rehearsal, without looking at it.
bool is_option(const c10::Argument& argument) {
  static const std::set<std::string> options = {"dtype", "layout", "cuda_dtype", "memory_format",
                                                "cpu_dtype"};
  return options.contains(argument.name());
}

bool has_effect(const aten::Entry& entry, const Stack& arguments) {
  return entry.has_effect && entry.has_effect([&](size_t at) {
    return arguments[at].isBool() ? arguments[at].toBool() : !arguments[at].isNone();
  });
}

bool holds_complex(const Stack& values) {
  const std::vector<at::Tensor> tensors = tensors_in(values);
  return std::any_of(values.begin(), values.end(), std::mem_fn(&IValue::isComplexDouble)) ||
         std::any_of(tensors.begin(), tensors.end(), std::mem_fn(&at::Tensor::is_complex));
}

bool is_type_variable(const c10::Argument& argument) {
  return argument.type()->kind() == c10::TypeKind::VarType;
}

}  // namespace

std::vector<Traced> OperatorTracer::trace(const Instruction& instruction, const Results& arguments,
                                          Stack& values) {
  switch (instruction.role) {
    case Role::Lowered:
      return trace_lowered(instruction, arguments, values);
    case Role::Scalar:
      return trace_scalar(instruction, arguments, values);
    case Role::Container:
      return trace_container(instruction, arguments, values);
    case Role::Inspect:
      return trace_inspection(instruction, arguments, values);
    case Role::Forward:
      return arguments;
    default:
      rehearse(instruction, values);
  }
  if (instruction.role == Role::Construct) {
    return {std::make_shared<aten::List>(
        aten::List{arguments, recorder_.type_number(instruction.type)})};
  }
  if (instruction.role == Role::Attribute) {
    return {recorder_.attribute(arguments[0], instruction.attribute, values[0])};
  }
  return std::get<ListRef>(recorder_.look(arguments[0]))->items;
}

void OperatorTracer::adopt(c10::Device device) {
  if (!device_) {
    target_ = device.is_cuda() ? &runtime::gpu(device.index()) : &runtime::emulator();
    device_ = device;
    if (target_->is_capturing(current_stream(device))) {
      throw Postponed();  // the rehearsal would be captured
    }
  }
}

std::vector<Traced> OperatorTracer::trace_lowered(const Instruction& instruction,
                                                  const Results& arguments, Stack& values) {
  const bool is_query = instruction.entry->role == aten::Entry::Role::Query;
  const std::vector<c10::Argument>& formals = instruction.schema->arguments();
  bool reads_outside = false;
  for (size_t at = 0; at < arguments.size(); ++at) {
    for (const TensorKind& kind : recorder_.kinds_in(arguments[at])) {
      reads_outside = true;
      if (!kind.is_plain()) {
        throw Declined();
      }
      if (kind.device.is_cuda() && !is_query) {
        adopt(kind.device);
      }
    }
  }
  aten::supported_if(!has_effect(*instruction.entry, values));

  const Stack given = values;
  rehearse(instruction, values);
  aten::Rehearsal rehearsal{{}, [&] { return promoted(given); }};
  for (const at::Tensor& result : tensors_in(values)) {
    if ((mode_.grad && result.requires_grad()) ||
        (!can_fuse(result.device()) && reads_outside && !sees_device_ && !device_)) {
      throw Declined();
    }
    aten::supported_if(can_fuse(result.device()) && TensorKind::of(result).is_plain());
    adopt(result.device());
    aten::supported_if(result.device() == device_);
    rehearsal.results.push_back(observe(result));
  }
  aten::supported_if(instruction.entry->takes_complex ||
                     !(holds_complex(given) || holds_complex(values)));
  if (!instruction.entry->lower) {
    return {recorder_.constant(values[0])};
  }

  std::vector<Traced> seen;
  for (size_t at = 0; at < arguments.size(); ++at) {
    const IValue& value = given[at];
    if (!is_query && value.isTensor() && value.toTensor().is_cpu() && value.toTensor().dim() == 0 &&
        device().is_cuda()) {
      seen.push_back(recorder_.read_scalar(arguments[at]));
      continue;
    }
    for (const at::Tensor& operand : is_query ? std::vector<at::Tensor>() : tensors_in({value})) {
      aten::supported_if(operand.device() == device_);
    }
    seen.push_back(recorder_.look_deep(arguments[at]));
    if (const auto* option = std::get_if<Size>(&seen.back()); option && is_option(formals[at])) {
      recorder_.guards().pin(*option);
    }
    if (value.isDevice() && value.toDevice().is_cuda() && !value.toDevice().has_index()) {
      recorder_.expect_current_device(device());
    }
  }
  rehearsal.on_gpu = device().is_cuda();
  recorder_.graph().set_origin(
      {instruction.schema->name().substr(instruction.schema->name().rfind(':') + 1),
       rehearsal.results.empty() ? std::vector<int>() : rehearsal.results[0].order()});
  try {
    aten::Call call(std::move(seen), std::move(rehearsal), recorder_.graph(), recorder_.guards());
    Traced result = instruction.entry->lower(call);
    if (instruction.outputs.size() > 1) {
      return std::get<ListRef>(result)->items;
    }
    if (const auto* list = std::get_if<ListRef>(&result)) {
      (*list)->type = recorder_.type_number(instruction.type);
    }
    return {std::move(result)};
  } catch (const Failure& failure) {
    fail("the lowering of ", instruction.name, " went wrong: ", failure.what());
  }
}

std::vector<Traced> OperatorTracer::fold_or_replay(const Instruction& instruction,
                                                   const Results& arguments, const Stack& results) {
  const bool known = std::all_of(arguments.begin(), arguments.end(),
                                 [&](const Traced& each) { return recorder_.is_constant(each); });
  // A list that is made here may be changed later, so each call needs its own.
  if (!known || std::any_of(results.begin(), results.end(), std::mem_fn(&IValue::isList))) {
    return recorder_.replay(instruction, arguments, results);
  }
  Results folded;
  for (const IValue& result : results) {
    folded.push_back(recorder_.constant(result));
  }
  return folded;
}

std::vector<Traced> OperatorTracer::trace_scalar(const Instruction& instruction,
                                                 const Results& arguments, Stack& values) {
  /// Arithmetic that has grown past this is no size, and is not worth reasoning about.
  constexpr int64_t kHeaviest = 64;
  rehearse(instruction, values);
  if (const ScalarRule* rule = find_scalar_rule(instruction.name)) {
    Results seen;
    for (const Traced& argument : arguments) {
      seen.push_back(recorder_.look_deep(argument));
    }
    Traced result = (*rule)(seen, recorder_.guards());
    const Size* size = std::get_if<Size>(&result);
    if (size == nullptr ||
        (size->weight() <= kHeaviest && recorder_.guards().hint(*size) == values[0].toInt())) {
      return {std::move(result)};
    }
  }
  return fold_or_replay(instruction, arguments, values);
}

std::vector<Traced> OperatorTracer::trace_inspection(const Instruction& instruction,
                                                     const Results& arguments, Stack& values) {
  rehearse(instruction, values);
  // What was made here has a type that is known, and is not None.
  const auto is_made_here = [](const Traced& value) {
    return std::holds_alternative<aten::TensorRef>(value) || std::holds_alternative<ListRef>(value);
  };
  if (std::none_of(arguments.begin(), arguments.end(), is_made_here)) {
    return fold_or_replay(instruction, arguments, values);
  }
  aten::supported_if(arguments.size() == 1 || std::holds_alternative<aten::None>(arguments[0]) ||
                     std::holds_alternative<aten::None>(arguments[1]));
  return {recorder_.constant(values[0])};
}

std::vector<Traced> OperatorTracer::trace_container(const Instruction& instruction,
                                                    const Results& arguments, Stack& values) {
  const std::string& name = instruction.name;
  const auto* own = std::get_if<ListRef>(arguments.data());
  // A list from outside is the caller's, and only a real run may change it.
  aten::supported_if(own != nullptr || !instruction.schema->is_mutable());
  rehearse(instruction, values);

  const bool picks =
      name == "prim::TupleIndex" || name == "aten::__getitem__.t" || name == "aten::select.t";
  if (own == nullptr && (picks || name == "aten::len.t")) {
    return fold_or_replay(instruction, arguments, values);  // so that any length will do
  }
  if (picks) {
    const int64_t index = recorder_.guards().pin(std::get<Size>(recorder_.look(arguments[1])));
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
    const Traced seen = recorder_.look(arguments[at]);
    if (const auto* list = std::get_if<ListRef>(&seen)) {
      c10::impl::GenericList tokens(c10::IntType::get());
      for (const Traced& item : (*list)->items) {
        tokens.push_back(token(item));
      }
      stack.emplace_back(std::move(tokens));
    } else if (const auto* number = std::get_if<Size>(&seen)) {
      stack.emplace_back(recorder_.guards().pin(*number));
    } else {
      stack.emplace_back();
    }
  }
  const IValue first = stack[0];
  instruction.run(stack);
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
                        items_behind(stack[0]), recorder_.type_number(instruction.type)})};
}

}  // namespace jitfuse::script
