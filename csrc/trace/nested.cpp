#include "trace/nested.h"

#include "aten/table.h"

namespace jitfuse {

bool takes_padded(const Instruction& instruction) {
  const std::string& name = instruction.name;
  return name == "aten::_transformer_encoder_layer_fwd" || name == "aten::to_padded_tensor" ||
         (instruction.role == Role::Lowered && !instruction.meaning.entry->lower);
}

bool rehearse_padded(const Instruction& instruction, Stack& values) {
  const bool nests = instruction.name == "aten::_nested_tensor_from_mask";
  if (!nests && instruction.name != "aten::to_padded_tensor") {
    return false;
  }
  const at::Tensor padded = values[0].toTensor().clone(at::MemoryFormat::Contiguous);
  if (nests) {
    instruction(values);  // for its errors
  }
  values = {padded};
  return true;
}

bool holds_nested(const Traced& value) {
  const auto* tensor = std::get_if<TensorRef>(&value);
  const auto* list = std::get_if<ListRef>(&value);
  return (tensor != nullptr && (*tensor)->nested_rows) ||
         (list != nullptr && std::ranges::any_of((*list)->items, holds_nested));
}

}  // namespace jitfuse
