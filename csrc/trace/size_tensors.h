#pragma once

// A traced model does its arithmetic on sizes with int64 tensors that have no axes. This follows
// them as sizes, so that `int` of one asks nothing of ATen. They are on the CPU, unless loading has
// moved the model's constants to the device. There the plan assumes that those have not changed.

#include "trace/recorder.h"

namespace jitfuse {

class SizeTensors {
 public:
  explicit SizeTensors(Recorder& recorder) : recorder_(recorder) {}

  /// After a lowered operator has been traced.
  void note(const Instruction& instruction, const std::vector<Traced>& arguments,
            const Traced& result);
  /// Of an int, or of such a tensor. The plan relies on the answer.
  std::optional<Size> size_of(const Traced& value);

 private:
  /// The value that each of some elements on the device had when it was traced.
  using Assumptions = std::map<Id, int64_t>;

  struct Known {
    Size size;
    Assumptions assumptions;
    std::optional<Id> elements;  ///< of a tensor on the device, which a write would change
  };

  std::optional<Known> find(const Traced& value);
  std::optional<Known> read_state(const Traced& value);
  std::optional<Known> compute(const std::string& name, const std::vector<Traced>& arguments);
  std::optional<Known> apply(const std::string& rule, const std::vector<Traced>& numbers);

  Recorder& recorder_;
  Inputs& inputs_ = recorder_.inputs;
  Guards& guards_ = recorder_.plan.guards;
  std::map<TensorRef, Known> known_;
  std::set<Id> assumed_;
};

}  // namespace jitfuse
