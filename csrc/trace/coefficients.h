#pragma once

#include "aten/call.h"
#include "trace/plan_builder.h"

namespace jitfuse {

/// The sparse tensors among a model's buffers and constants, whose values become part of a plan.
class CoefficientReader {
 public:
  explicit CoefficientReader(PlanBuilder& plan) : plan_(plan) {}

  /// As `aten::Rehearsal::coefficients`.
  const aten::Coefficients* read(const TensorRef& tensor);
  bool relies_on_any() const { return !slots_.empty(); }
  /// What each call must check, if the plan relies on any.
  std::optional<CoefficientCheck> check() const;

 private:
  std::optional<aten::Coefficients> nonzeros_of(const TensorRef& tensor);

  PlanBuilder& plan_;
  std::map<TensorRef, std::optional<aten::Coefficients>> known_;
  std::map<int, at::Tensor> copies_;  ///< on the CPU, by their slots
  std::set<int> slots_;
};

}  // namespace jitfuse
