#pragma once

#include "trace/recorder.h"

namespace jitfuse {

/// Traces operators on lists, tuples and dicts. One that is made in the plan has a fixed length and
/// fixed keys. One from outside is asked again on each call, until the plan changes it.
class ContainerTracer {
 public:
  explicit ContainerTracer(Recorder& recorder) : recorder_(recorder) {}

  /// As `OperatorTracer::trace`.
  std::vector<Traced> trace(const Instruction& instruction, std::vector<Traced> arguments,
                            Stack& values);

 private:
  using Results = std::vector<Traced>;

  Results ask_outside(const Instruction& instruction, const Results& arguments, Stack& values);
  Results construct_dict(const Instruction& instruction, const Results& arguments);
  Results shuffle_items(const Instruction& instruction, const Results& arguments);
  IValue fixed(const Traced& value);

  Recorder& recorder_;
  Inputs& inputs_ = recorder_.inputs;
  std::map<std::pair<int, std::string>, Traced> picked_;  ///< by the container's slot, and name
};

}  // namespace jitfuse
