#include "trace/size_tensors.h"

#include "aten/memory.h"
#include "trace/scalars.h"

namespace jitfuse {

void SizeTensors::note(const Instruction& instruction, const std::vector<Traced>& arguments,
                       const Traced& result) {
  const auto* tensor = std::get_if<TensorRef>(&result);
  if (tensor == nullptr || (*tensor)->rank() != 0 || (*tensor)->observed.dtype != DType::I64 ||
      !instruction.meaning.written.empty()) {
    return;
  }
  if (std::optional<Known> known = compute(instruction.schema->name(), arguments)) {
    known->elements = (*tensor)->on_host ? std::nullopt : std::optional(read(**tensor, guards_).id);
    known_.emplace(*tensor, std::move(*known));
  }
}

std::optional<Size> SizeTensors::size_of(const Traced& value) {
  const std::optional<Known> known = find(value);
  if (!known || (!known->assumptions.empty() && !recorder_.may_assume())) {
    return std::nullopt;
  }
  ir::Graph& graph = recorder_.plan.program.graph;
  for (const auto& [id, number] : known->assumptions) {
    if (assumed_.insert(id).second) {
      const Value element{&graph, id};
      recorder_.plan.assume_zero(cast(ne(element, element.like(number)), DType::I64));
    }
  }
  return known->size;
}

auto SizeTensors::find(const Traced& value) -> std::optional<Known> {
  const auto* tensor = std::get_if<TensorRef>(&value);
  if (tensor == nullptr) {
    const std::optional<Size> size = inputs_.integer_in(value);
    return size ? std::optional(Known{*size}) : std::nullopt;
  }
  const auto found = known_.find(*tensor);
  const bool is_current =
      found != known_.end() &&
      ((*tensor)->on_host || found->second.elements == read(**tensor, guards_).id);
  return is_current ? std::optional(found->second) : std::nullopt;
}

auto SizeTensors::read_state(const Traced& value) -> std::optional<Known> {
  const auto* outside = std::get_if<aten::Outside>(&value);
  if (outside == nullptr || !recorder_.may_assume()) {
    return std::nullopt;
  }
  const auto& slot = recorder_.plan[outside->slot];
  if (!slot.is_state || !slot.value.isTensor()) {
    return std::nullopt;
  }
  const at::Tensor real = slot.value.toTensor();
  if (real.dim() != 0 || real.scalar_type() != at::kLong ||
      !(real.is_cuda() || recorder_.plan.mode.emulating)) {
    return std::nullopt;
  }
  const TensorRef tensor = std::get<TensorRef>(inputs_.look(value));
  const auto number = real.item<int64_t>();
  return tensor->memory && is_as_given(*tensor)
             ? std::optional(Known{number, {{read(*tensor, guards_).id, number}}})
             : std::nullopt;
}

auto SizeTensors::compute(const std::string& name, const std::vector<Traced>& arguments)
    -> std::optional<Known> {
  static const std::set<std::string> copies = {"prim::NumToTensor", "aten::clone", "aten::detach",
                                               "aten::to"};
  if (arguments.empty() || copies.contains(name)) {
    return arguments.empty() ? std::nullopt : find(arguments[0]);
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
      inputs_.integer_in(arguments[2]) == Size(1)) {
    return name == "aten::rsub" ? apply("aten::sub.int", {arguments[1], arguments[0]})
                                : apply(name + ".int", {arguments[0], arguments[1]});
  }
  return std::nullopt;
}

auto SizeTensors::apply(const std::string& rule, const std::vector<Traced>& numbers)
    -> std::optional<Known> {
  std::vector<Traced> sizes;
  Assumptions assumptions;
  for (const Traced& number : numbers) {
    std::optional<Known> known = find(number);
    known = known ? known : read_state(number);
    if (!known) {
      return std::nullopt;
    }
    sizes.emplace_back(known->size);
    assumptions.merge(known->assumptions);
  }
  if (!cannot_wrap(rule, sizes, guards_)) {
    return std::nullopt;
  }
  const Size result = std::get<Size>((*find_scalar_rule(rule))(sizes, guards_));
  return result.weight() <= kHeaviestSize ? std::optional(Known{result, std::move(assumptions)})
                                          : std::nullopt;
}

}  // namespace jitfuse
