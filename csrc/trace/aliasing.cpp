#include "trace/aliasing.h"

#include "aten/memory.h"

namespace jitfuse {

using aten::Tensor;

constexpr const char* kReachedTwice =
    "one argument is changed, and is also reached through another";

void Aliasing::add_tensor(const TensorRef& tensor, const Size& begin, const Size& end) {
  const Input input{tensor, begin, end, {plan_.guards.hint(begin), plan_.guards.hint(end)}};
  for (const size_t written : claimed_) {
    require_apart(inputs_[written], input);
  }
  input_numbers_[tensor->memory.get()] = inputs_.size();
  inputs_.push_back(input);
}

std::vector<TensorRef> Aliasing::claimed() const {
  return c10::fmap(claimed_, [&](size_t number) { return inputs_[number].tensor; });
}

/// That they are apart is guarded for all inputs at once. That they overlap is guarded here, so
/// that the plan which this ends does not serve calls that could do better.
void Aliasing::require_apart(const Input& a, const Input& b) {
  if (a.now.first < b.now.second && b.now.first < a.now.second && a.begin != a.end &&
      b.begin != b.end) {
    plan_.guards.less(a.begin, b.end);
    plan_.guards.less(b.begin, a.end);
    throw aten::Unsupported(kReachedTwice, aten::Remedy::NewPlan);
  }
}

void Aliasing::claim(const Tensor& target) {
  const auto number = input_numbers_.find(target.memory.get());
  if (number == input_numbers_.end() || inputs_[number->second].claimed) {
    return;
  }
  Input& own = inputs_[number->second];
  aten::supported_if(!is_shared_lazily(plan_[own.tensor->slot].value.toTensor()),
                     "it writes to a tensor that shares its memory lazily");
  for (const Input& other : inputs_) {
    if (&other != &own) {
      require_apart(own, other);
    }
  }
  own.claimed = true;
  claimed_.push_back(number->second);
}

bool Aliasing::has_written() const {
  return std::ranges::any_of(claimed_,
                             [&](size_t at) { return inputs_[at].tensor->memory->writes > 0; });
}

void Aliasing::keep_as_it_is(const Tensor& given) {
  claim(given);
  inputs_[input_numbers_.at(given.memory.get())].tensor = std::make_shared<Tensor>(given);
}

void Aliasing::require_rewritable(const Tensor& target) {
  if (const auto number = input_numbers_.find(target.memory.get());
      number != input_numbers_.end()) {
    const int slot = inputs_[number->second].tensor->slot;
    const bool rewritable = is_rewritable(plan_[slot].value.toTensor());
    if (target.memory->writes == 0 || !target.memory->differentiable) {
      plan_.add(step::ExpectRewritable{slot, rewritable});
    }
    aten::supported_if(rewritable, "it writes to a view or a leaf through which gradients flow");
  }
}

void Aliasing::require_current(const Traced& value) {
  const auto* outside = std::get_if<aten::Outside>(&value);
  if (outside == nullptr ||
      !(plan_[outside->slot].value.isList() || plan_[outside->slot].value.isGenericDict())) {
    return;
  }
  for (const auto& [changed, others] : changed_) {
    require_distinct(outside->slot, changed);
  }
}

void Aliasing::require_current_within(const Traced& value) {
  if (const auto* list = std::get_if<ListRef>(&value)) {
    for (const Traced& item : (*list)->items) {
      require_current(item);
      require_current_within(item);
    }
    return;
  }
  const auto* outside = std::get_if<aten::Outside>(&value);
  const auto may_change = [](const c10::TypePtr& type) {
    return !type->containedTypes().empty() || type->kind() == c10::TypeKind::AnyType;
  };
  if (outside == nullptr || changed_.empty()) {
    return;
  }
  const IValue& whole = plan_[outside->slot].value;
  if (whole.isObject() || std::ranges::any_of(whole.type()->containedTypes(), may_change)) {
    throw aten::Unsupported("it reads all of a value in which the plan may have changed a list",
                            aten::Remedy::NewPlan);
  }
}

void Aliasing::require_distinct(int slot, int changed) {
  if (plan_[slot].value.isSameIdentity(plan_[changed].value)) {
    throw aten::Unsupported(kReachedTwice, aten::Remedy::NewPlan);
  }
  changed_[changed].insert(slot);
}

void Aliasing::add_checks(Plan& plan) const {
  ir::SizeProgram& sizes = plan.sizes;
  for (const auto& [slot, others] : changed_) {
    plan.checks.push_back(
        {sizes.length(), step::ExpectDistinct{slot, {others.begin(), others.end()}}});
  }
  if (claimed_.empty()) {
    return;
  }
  step::ExpectApart apart;
  for (const Input& input : inputs_) {
    if (input.begin != input.end) {
      apart.ranges.push_back({input.tensor->slot, sizes.compute(input.begin),
                              sizes.compute(plan_.guards.resolve(input.end)), input.claimed});
    }
  }
  plan.checks.push_back({sizes.length(), std::move(apart)});
}

}  // namespace jitfuse
