#pragma once

#include "script/recorder.h"

namespace jitfuse::script {

/// Thrown where such calls cannot be fused at all. The plan says so, and keeps its guards.
struct Declined : std::exception {};

/// Thrown where this one call must be interpreted, and nothing is learnt from it: the rehearsal
/// raised an error, or the stream is being captured.
struct Postponed : std::exception {};

/// Rehearses single operators and records what they mean.
class OperatorTracer {
 public:
  /// `sees_device` says whether the frame holds a tensor that kernels can read.
  OperatorTracer(Recorder& recorder, const Mode& mode, bool sees_device)
      : recorder_(recorder), mode_(mode), sees_device_(sees_device) {}

  /// Turns `values` from the arguments into the results, and gives those as they are traced.
  /// Throws aten::Unsupported if the plan must end before this operator, which has then had no
  /// effect.
  std::vector<aten::Traced> trace(const Instruction& instruction,
                                  const std::vector<aten::Traced>& arguments, Stack& values);

  /// Where the tensors that were traced live, and what runs their kernels.
  c10::Device device() const { return device_.value_or(c10::kCPU); }
  runtime::Target* target() const { return target_; }

 private:
  using Results = std::vector<aten::Traced>;

  Results trace_lowered(const Instruction& instruction, const Results& arguments, Stack& values);
  Results trace_scalar(const Instruction& instruction, const Results& arguments, Stack& values);
  Results trace_container(const Instruction& instruction, const Results& arguments, Stack& values);
  Results trace_inspection(const Instruction& instruction, const Results& arguments, Stack& values);
  Results shuffle_items(const Instruction& instruction, const Results& arguments);
  /// Folds a pure operator if its arguments are constants, and has the plan replay it otherwise.
  Results fold_or_replay(const Instruction& instruction, const Results& arguments,
                         const Stack& results);
  void adopt(c10::Device device);
  bool can_fuse(c10::Device device) const {
    return device.is_cuda() || (device.is_cpu() && mode_.emulating);
  }

  Recorder& recorder_;
  Mode mode_;
  bool sees_device_;
  std::optional<c10::Device> device_;
  runtime::Target* target_ = nullptr;
};

}  // namespace jitfuse::script
