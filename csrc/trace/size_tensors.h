#pragma once

// A traced model does its arithmetic on sizes with int64 CPU tensors that have no axes. This
// follows them as sizes, so that `int` of one asks nothing of ATen.

#include "trace/inputs.h"

namespace jitfuse {

class SizeTensors {
 public:
  SizeTensors(Inputs& inputs, Guards& guards) : inputs_(inputs), guards_(guards) {}

  /// After a lowered operator has been traced.
  void note(const Instruction& instruction, const std::vector<Traced>& arguments,
            const Traced& result);
  /// Of an int, or of such a tensor.
  std::optional<Size> size_of(const Traced& value);

 private:
  std::optional<Size> compute(const std::string& name, const std::vector<Traced>& arguments);
  std::optional<Size> apply(const std::string& rule, const std::vector<Traced>& numbers);

  Inputs& inputs_;
  Guards& guards_;
  std::map<TensorRef, Size> sizes_;
};

}  // namespace jitfuse
