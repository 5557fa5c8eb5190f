#pragma once

#include "backward/autograd_planner.h"
#include "trace/coefficients.h"
#include "trace/effects.h"

namespace jitfuse {

/// The border between a trace and the values around it.
struct Recorder {
  /// A plan that gives each of the `results` to its slot of the frame, and whose kernels `target`
  /// runs. It is null if the trace must be done again, with what it has added to the `Experience`.
  std::unique_ptr<Plan> finish(const std::vector<std::pair<int, Traced>>& results,
                               c10::Device device, device::Target* target);

  /// Folds a pure operator if its arguments are constants, and has the plan replay it otherwise.
  std::vector<Traced> fold_or_replay(const Instruction& instruction,
                                     const std::vector<Traced>& arguments, const Stack& results);

  /// Whether its kernels so far write only to new tensors, and draw no numbers.
  bool is_undoable() const { return !aliasing.has_written() && !effects.drawn(); }

  /// Whether the plan may go on with what the host learns only while its kernels run.
  bool may_assume() const { return !plan.experience.reads_counts && is_undoable(); }

  const RegionSettings& settings;
  Bytecode::Reading reading;
  PlanBuilder plan;
  Aliasing aliasing{plan};
  Inputs inputs{plan, aliasing};
  Outputs outputs{plan, inputs};
  Effects effects{plan, aliasing, outputs};
  CoefficientReader coefficients{plan};
  std::vector<TensorRef> leaves;  ///< that `requires_grad_` has made variables of
};

/// Finds the marks of what leaves the plan, before the stores into inputs are made. It is false if
/// the trace must be done again.
bool mark_leaving(Recorder& recorder, Outputs::Memo& memo);

/// If gradients can flow, takes the marks out of the program and has it store what backward needs.
std::optional<AutogradPlanner> differentiate(Recorder& recorder, c10::Device device,
                                             device::Target* target);

}  // namespace jitfuse
