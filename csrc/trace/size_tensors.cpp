#include "trace/size_tensors.h"

#include "trace/scalars.h"

namespace jitfuse {

void SizeTensors::note(const Instruction& instruction, const std::vector<Traced>& arguments,
                       const Traced& result) {
  const auto* tensor = std::get_if<TensorRef>(&result);
  if (tensor != nullptr && (*tensor)->on_host && (*tensor)->rank() == 0 &&
      (*tensor)->observed.dtype == DType::I64) {
    if (const std::optional<Size> size = compute(instruction.schema->name(), arguments)) {
      sizes_.emplace(*tensor, *size);
    }
  }
}

std::optional<Size> SizeTensors::size_of(const Traced& value) {
  if (const auto* tensor = std::get_if<TensorRef>(&value)) {
    const auto found = sizes_.find(*tensor);
    return found != sizes_.end() ? std::optional(found->second) : std::nullopt;
  }
  return inputs_.integer_in(value);
}

std::optional<Size> SizeTensors::compute(const std::string& name,
                                         const std::vector<Traced>& arguments) {
  static const std::set<std::string> copies = {"prim::NumToTensor", "aten::clone", "aten::detach",
                                               "aten::to"};
  if (arguments.empty() || copies.contains(name)) {
    return arguments.empty() ? std::nullopt : size_of(arguments[0]);
  }
  if (name == "aten::neg") {
    return apply("aten::neg.int", arguments);
  }
  if (name == "aten::mul" || name == "aten::remainder") {
    return apply(name + ".int", arguments);
  }
  if (name == "aten::maximum" || name == "aten::minimum") {
    return apply(name == "aten::maximum" ? "prim::max.int" : "prim::min.int", arguments);
  }
  if (name == "aten::floor_divide") {
    return apply("aten::floordiv.int", arguments);
  }
  if (name == "aten::div") {  // an integer result shows that it has a rounding mode
    const bool floors = std::get<std::string>(inputs_.look(arguments[2])) == "floor";
    return apply(floors ? "aten::floordiv.int" : "aten::__round_to_zero_floordiv.int",
                 {arguments[0], arguments[1]});
  }
  if ((name == "aten::add" || name == "aten::sub" || name == "aten::rsub") &&
      size_of(arguments[2]) == Size(1)) {
    return name == "aten::rsub" ? apply("aten::sub.int", {arguments[1], arguments[0]})
                                : apply(name + ".int", {arguments[0], arguments[1]});
  }
  return std::nullopt;
}

std::optional<Size> SizeTensors::apply(const std::string& rule,
                                       const std::vector<Traced>& numbers) {
  std::vector<Traced> sizes;
  for (const Traced& number : numbers) {
    const std::optional<Size> size = size_of(number);
    if (!size) {
      return std::nullopt;
    }
    sizes.emplace_back(*size);
  }
  if (!cannot_wrap(rule, sizes, guards_)) {
    return std::nullopt;
  }
  const Size result = std::get<Size>((*find_scalar_rule(rule))(sizes, guards_));
  return result.weight() <= kHeaviestSize ? std::optional(result) : std::nullopt;
}

}  // namespace jitfuse
