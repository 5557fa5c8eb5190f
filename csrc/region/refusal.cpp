#include "region/refusal.h"

namespace jitfuse {

std::unique_ptr<Refusal> Refusal::of(const Plan& plan, int inputs) {
  if (plan.end != Plan::End::Interpret || !plan.conditions.empty()) {
    return nullptr;
  }
  auto refusal = std::make_unique<Refusal>();
  refusal->emulating_ = plan.mode.emulating;
  std::map<int, Path> paths;
  for (int input = 0; input < inputs; ++input) {
    paths[input] = {input};
  }
  for (const Plan::Check& check : plan.checks) {
    if (const auto* read = std::get_if<step::ReadAttribute>(&check.step)) {
      (paths[read->result] = paths.at(read->slot)).attributes.push_back(read->attribute);
    } else if (const auto* expected = std::get_if<step::ExpectTensor>(&check.step)) {
      refusal->tensors_.emplace_back(paths.at(expected->slot), expected->kind);
    } else {
      return nullptr;
    }
  }
  return refusal->tensors_.empty() ? nullptr : std::move(refusal);
}

bool Refusal::covers(std::span<const IValue> arguments, bool emulating) const {
  return emulating == emulating_ && std::ranges::all_of(tensors_, [&](const auto& each) {
           const auto& [path, kind] = each;
           const IValue* value = &arguments[path.input];
           for (const size_t attribute : path.attributes) {
             value = &value->toObjectRef().getSlot(attribute);
           }
           return value->isTensor() && TensorKind::of(value->toTensor()) == kind;
         });
}

}  // namespace jitfuse
