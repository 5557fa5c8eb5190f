#include "script/derivative.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>

#include "script/backward_planner.h"
#include "support/counters.h"
#include "support/error.h"
#include "support/scratch.h"

namespace jitfuse::script {

Derivative::Derivative(autodiff::Function function, std::vector<bool> visible,
                       std::shared_ptr<const Setting> setting)
    : function_(std::move(function)), visible_(std::move(visible)), setting_(std::move(setting)) {}

std::vector<at::Tensor> Derivative::run(std::vector<at::Tensor> gradients,
                                        const std::vector<bool>& wanted,
                                        std::vector<at::Tensor> saved, const Registers& symbols,
                                        const Edges& edges) {
  const bool differentiable = at::GradMode::is_enabled();
  Scratch<bool> request_scratch;
  Scratch<IValue> frame_scratch;
  Scratch<int64_t> register_scratch;
  std::vector<bool>& request = *request_scratch = wanted;
  Frame& frame = *frame_scratch;
  Registers& registers = *register_scratch = symbols;
  request.push_back(differentiable);
  for (at::Tensor& gradient : gradients) {
    request.push_back(gradient.defined());
    request.push_back(differentiable && gradient.defined() && gradient.requires_grad());
    frame.emplace_back(std::move(gradient));
  }
  std::ranges::move(saved, std::back_inserter(frame));

  const auto accepts = [&](const Backward& each) {
    return each.request == request && each.plan->accepts({}, frame, registers);
  };
  const Backward* backward = plans_.find(accepts);
  if (backward == nullptr) {
    const std::lock_guard lock(setting_->ancestry->planning);
    backward = plans_.find(accepts);
    if (backward == nullptr) {
      auto plan = plan_backward(function_, *setting_, frame, wanted, differentiable, symbols);
      announce(*plan, [&] {
        return plans_.map([&](const Backward& each) {
          return each.request == request
                     ? each.plan->objection({}, frame, registers)
                     : "is for other gradients, given or wanted, or for another create_graph";
        });
      });
      backward = &plans_.append(std::make_unique<Backward>(Backward{request, std::move(plan)}));
      count(Counter::plans);
      ensure(accepts(*backward), "a backward plan does not accept the call that it was made for");
    }
  }

  Plan& plan = *backward->plan;
  plan.run(frame, registers);
  if (!plan.lineage.nodes.empty()) {
    record_lineage(plan.lineage, frame, registers, edges);
  }
  std::vector<at::Tensor> results(wanted.size());
  for (const auto& [input, slot] : plan.results) {
    results[input] = frame[slot].toTensor();
  }
  return results;
}

bool Derivative::awaits_more(const std::vector<bool>& served) const {
  for (size_t at = 0; function_.serves_outputs_in_turn && at < visible_.size(); ++at) {
    if (visible_[at] && (at >= served.size() || !served[at])) {
      return true;
    }
  }
  return false;
}

}  // namespace jitfuse::script
