#include "backward/derivative.h"

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "backward/backward_planner.h"
#include "eager/reference.h"
#include "support/counters.h"
#include "support/error.h"
#include "support/fork_and_exit.h"
#include "support/scratch.h"
#include "support/warnings.h"

namespace jitfuse {
namespace {

void compute_with_aten(const BackwardPlan& backward, size_t gradients, Frame& frame,
                       const Registers& registers) {
  count(Counter::fallbacks);
  if (keeps_reasons()) {
    note_reason("a fallback in backward: its tensors are not plain, or it has too many plans");
  }
  const Plan& plan = backward.plan;
  if (!plan.spare) {
    return;
  }
  const at::NoGradGuard untracked;
  std::map<int, at::Tensor> given;
  for (const auto& [buffer, slot] : backward.given) {
    const at::Tensor& tensor = frame[slot].toTensor();
    given[buffer] = std::cmp_less(slot, gradients) ? tensor.reshape(-1) : in_memory_order(tensor);
  }
  const std::map<int, at::Tensor> stored =
      evaluate_with_aten(*plan.spare, registers, given, plan.device);
  for (const step::Allocate& each : plan.allocations) {
    const at::Tensor& value = stored.at(each.buffer);
    frame[each.result] = value
                             .new_empty_strided(gather(each.sizes, registers),
                                                gather(each.strides, registers), each.dtype)
                             .copy_(value);
  }
}

}  // namespace

Derivative::Derivative(autodiff::Function function, std::shared_ptr<const Context> context)
    : function_(std::move(function)), wiring_(function_), context_(std::move(context)) {}

Tensors Derivative::run(Tensors gradients, const BitSet& wanted, const Call& call, bool is_last) {
  Scratch<IValue> frame_scratch;
  Scratch<int64_t> register_scratch;
  Frame& frame = *frame_scratch;
  Registers& registers = *register_scratch = call.symbols;

  Request request{
      .span = {.inputs = wanted},
      .differentiable = at::GradMode::is_enabled(),
      .deterministic = at::globalContext().deterministicAlgorithms(),
      .by_aten = !call.saved.are_plain() || c10::impl::TorchDispatchModeTLS::stack_len() > 0};
  for (at::Tensor& gradient : gradients) {
    if (gradient.defined()) {
      request.span.outputs.insert(frame.size());
      request.by_aten = request.by_aten || !TensorKind::of(gradient).is_plain();
      if (request.differentiable && gradient.requires_grad()) {
        request.tracked.insert(frame.size());
      }
    }
    frame.emplace_back(std::move(gradient));
  }
  frame.resize(outputs() + call.saved.size());
  call.unpacked.resize(call.saved.size());

  std::unique_ptr<BackwardPlan> own;
  BackwardPlan& backward = find_plan(request, call, frame, registers, own);
  if (is_last) {  // now, so that the run can free each after its last use
    call.unpacked.clear();
    for (const size_t at : call.retains ? std::span<const size_t>() : backward.spends) {
      call.saved.release(at);
    }
  }
  Plan& plan = backward.plan;
  if (backward.request.by_aten) {
    compute_with_aten(backward, outputs(), frame, registers);
  } else {
    plan.run(frame, registers, context_->forward->settings.current());
  }
  if (!plan.autograd_nodes.nodes.empty()) {
    add_autograd_nodes(plan.autograd_nodes, frame, registers, call.edges());
  }
  Tensors results(inputs());
  for (const auto& [input, slot] : plan.results) {
    results[input] = frame[slot].toTensor();
  }
  return results;
}

BackwardPlan& Derivative::find_plan(const Request& request, const Call& call, Frame& frame,
                                    Registers& registers, std::unique_ptr<BackwardPlan>& own) {
  const auto fetch = [&](size_t at) {
    if (!call.unpacked[at].defined()) {
      call.unpacked[at] = call.saved.unpack(at);
    }
    frame[outputs() + at] = call.unpacked[at];
  };
  const auto accepts = [&](const BackwardPlan& each) {
    if (each.request != request) {
      return false;
    }
    std::ranges::for_each(each.reads, fetch);
    return each.plan.accepts({}, frame, registers);
  };
  if (BackwardPlan* known = plans_.find(accepts)) {
    return *known;
  }
  // Unpacking may run a recomputation, which must not find the tape locked.
  const Compiling marked;
  const ForwardTrace& forward = *context_->forward;
  const Settings& settings = forward.settings.current();
  std::unique_lock lock(*forward.planning);
  const auto unlocked = [&](size_t at) {
    lock.unlock();
    fetch(at);
    lock.lock();
  };
  if (plans_.size() >= kMostPlans) {
    report_failure(Failure::limit(str("a region's backward has met more than ", kMostPlans,
                                      " kinds of calls")),
                   settings);
    Context apart = *context_;  // since planning adds to the tape
    apart.forward = std::make_shared<ForwardTrace>(
        ForwardTrace{forward.tape, forward.device, forward.target, forward.settings,
                     forward.saves_as_eager, forward.orders});
    Request plain = request;
    plain.by_aten = true;
    own = plan_backward(function_, apart, plain, frame, call.symbols, unlocked);
    ensure(own->plan.accepts({}, frame, registers), "a backward plan does not accept its own call");
    return *own;
  }
  auto made = plan_backward(function_, *context_, request, frame, call.symbols, unlocked);
  announce(
      made->plan,
      [&] {
        return plans_.map([&](const BackwardPlan& each) {
          return each.request == request
                     ? each.plan.objection({}, frame, registers)
                     : "is for other gradients, given or wanted, or for another create_graph";
        });
      },
      settings);
  count(Counter::plans);
  ensure(made->plan.accepts({}, frame, registers), "a backward plan does not accept its own call");
  return plans_.append(std::move(made));
}

}  // namespace jitfuse
