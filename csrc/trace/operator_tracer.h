#pragma once

#include "trace/containers.h"
#include "trace/size_tensors.h"
#include "trace/tensor_tracer.h"

namespace jitfuse {

/// Rehearses single operators and records what they mean.
class OperatorTracer {
 public:
  /// `sees_device` says whether the frame holds a tensor that kernels can read.
  OperatorTracer(Recorder& recorder, bool sees_device)
      : recorder_(recorder), tensors_(recorder, sees_device) {}

  /// Turns `values` from the arguments into the results, and gives those as they are traced.
  /// Throws aten::Unsupported, with no effect, if the plan must end before this operator.
  std::vector<Traced> trace(const Instruction& instruction, std::vector<Traced> arguments,
                            Stack& values);

  const TensorTracer& tensors() const { return tensors_; }

 private:
  using Results = std::vector<Traced>;

  Results trace_scalar(const Instruction& instruction, const Results& arguments, Stack& values);
  Results trace_inspection(const Instruction& instruction, const Results& arguments, Stack& values);
  Results trace_attribute(const Instruction& instruction, const Results& arguments, Stack& values);
  Results trace_number(const Instruction& instruction, const Results& arguments, Stack& values);
  Results trace_mode(const Instruction& instruction, const Results& arguments, Stack& values);

  Recorder& recorder_;
  Inputs& inputs_ = recorder_.inputs;
  Guards& guards_ = recorder_.plan.guards;
  TensorTracer tensors_;
  ContainerTracer containers_{recorder_};
  SizeTensors size_tensors_{recorder_};
};

}  // namespace jitfuse
