#include "trace/plan_builder.h"

namespace jitfuse {

PlanBuilder::PlanBuilder(const Frame& frame, std::vector<Bytecode::Variable> variables,
                         const Mode& mode, Experience& experience)
    : mode(mode), experience(experience) {
  for (size_t slot = 0; slot < variables.size(); ++slot) {
    add_slot(frame[slot], slot, std::move(variables[slot].name), variables[slot].is_state);
  }
}

int PlanBuilder::add_slot(IValue value, uint64_t source, std::string name, bool is_state) {
  slots_.push_back({std::move(value), source, std::move(name), is_state});
  return slots() - 1;
}

int PlanBuilder::add_constant(const IValue& value) {
  add(step::MakeConstant{slots(), value});
  return add_slot(value, slots(), "a constant", /*is_state=*/true);
}

Size PlanBuilder::symbol(int64_t value, uint64_t source, std::string name) {
  bool varied = false;
  if (source != 0) {
    Experience::Number& seen = experience.numbers.try_emplace(source, value).first->second;
    varied = seen.varied = seen.varied || seen.first != value;
  }
  history.varied.push_back(varied);
  return guards.symbol(value, std::move(name));
}

bool PlanBuilder::has_varied(const Traced& value) const {
  if (const auto* list = std::get_if<ListRef>(&value)) {
    return std::ranges::any_of((*list)->items,
                               [&](const Traced& each) { return has_varied(each); });
  }
  const auto* real = std::get_if<aten::Real>(&value);
  const Size* number = real != nullptr ? &real->bits : std::get_if<Size>(&value);
  return number != nullptr && guards.resolve(*number).mentions([&](const ir::Atom& atom) {
    return atom->kind == ir::Atom::Kind::Symbol && history.varied[atom->id];
  });
}

void PlanBuilder::add(Step step) {
  add_sized([step = std::move(step)](ir::SizeProgram& /*sizes*/) { return step; });
}

void PlanBuilder::add_sized(Pending step) {
  if (has_ended_checks_) {
    epilogue_.push_back(std::move(step));
  } else {
    checks_.emplace_back(guards.conditions().size(), std::move(step));
  }
}

void PlanBuilder::build(Plan& plan) const {
  plan.mode = mode;
  plan.slots = slots();
  std::ranges::transform(slots_, std::back_inserter(plan.slot_names), &Slot::name);
  plan.conditions = guards.conditions();
  plan.legend = guards.legend();
  ir::SizeProgram& sizes = plan.sizes = ir::SizeProgram(symbols());
  size_t required = 0;
  const auto require_up_to = [&](size_t count) {
    for (; required < count; ++required) {
      sizes.require(guards.conditions()[required]);
    }
  };
  for (const auto& [conditions, pending] : checks_) {
    require_up_to(conditions);
    Step step = pending(sizes);
    plan.checks.push_back({sizes.length(), std::move(step)});
  }
  require_up_to(guards.conditions().size());
  for (const Pending& pending : epilogue_) {
    Step step = pending(sizes);
    if (auto* allocation = std::get_if<step::Allocate>(&step)) {
      plan.allocations.push_back(std::move(*allocation));
    } else {
      const bool is_effect = std::holds_alternative<step::Append>(step) ||
                             std::holds_alternative<step::Refill>(step) ||
                             std::holds_alternative<step::RequireGradient>(step) ||
                             std::holds_alternative<step::RenewView>(step) ||
                             std::holds_alternative<step::SetAttribute>(step) ||
                             std::holds_alternative<step::BumpVersion>(step);
      (is_effect ? plan.effects : plan.assembly).push_back(std::move(step));
    }
  }
}

}  // namespace jitfuse
