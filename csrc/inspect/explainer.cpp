#include "inspect/explainer.h"

#include "fusion/cost_model.h"
#include "plan/plan.h"

namespace jitfuse {
namespace {

std::vector<Facts::Operator> located(const std::vector<compile::OperatorCall>& operators) {
  std::vector<Facts::Operator> all;
  all.reserve(operators.size());
  for (const compile::OperatorCall& each : operators) {
    all.push_back({each.name, locate(each.line)});
  }
  return all;
}

}  // namespace

Facts Explainer::take() { return std::exchange(facts_, {.regions = facts_.regions}); }

void Explainer::left_out(const std::string& name, const Locator& line, const std::string& reason) {
  facts_.omissions.push_back({{name, locate(line)}, reason});
}

void Explainer::enters(const Bytecode& region) {
  const auto [number, fresh] = numbers_.try_emplace(&region, numbers_.size());
  region_ = number->second;
  if (fresh) {
    facts_.regions.emplace_back();
  }
}

void Explainer::planned(const Plan& plan, const std::string& reason) {
  facts_.compilations.push_back(
      {region_, plan.is_backward ? "backward plan" : "plan", reason, plan.guards()});
}

void Explainer::runs(const Plan& plan) {
  backward_ = plan.is_backward;
  for (const Instruction* each : plan.operators) {
    if (listed_.insert(each).second) {
      facts_.regions[region_].push_back({each->name, locate(each->line)});
    }
  }
}

void Explainer::recompiles(const std::string& reason) {
  facts_.compilations.push_back({region_, "kernel", reason});
}

void Explainer::before(const runtime::Step& step, const runtime::Run& run) {
  apart_ = step.apart;
  if (step.library) {
    const ir::Program& program = step.bundle[0].program;
    const std::string name = name_of(step.library->routine);
    facts_.work.push_back({.region = region_,
                           .backward = backward_,
                           .library = true,
                           .name = name,
                           .label = name,
                           .operators = located(compile::operators_of(program)),
                           .bytes = evaluate(fusion::bytes_moved(program), run.registers)});
  }
}

void Explainer::launched(const device::Launch& launch, const compile::Description& kernel,
                         const runtime::Run& run) {
  facts_.work.push_back({region_, backward_, false, kernel.name, kernel.label,
                         located(kernel.operators), kernel.schedule,
                         evaluate(kernel.bytes, run.registers), launch.blocks, launch.threads,
                         std::string(launch.function->source),
                         std::exchange(apart_, "no one schedule suits both at these sizes")});
}

}  // namespace jitfuse
