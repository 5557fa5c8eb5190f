#pragma once

#include "plan/plan.h"

namespace jitfuse {

/// The guards of a plan that always falls back, as those for CPU tensors do, in a form that needs
/// no frame. Such calls are often a few microseconds long.
class Refusal {
 public:
  /// Null unless the plan falls back for no other reason than the kinds of tensors among the
  /// region's `inputs` and their attributes.
  static std::unique_ptr<Refusal> of(const Plan& plan, int inputs);

  bool covers(std::span<const IValue> arguments, bool emulating) const;

 private:
  struct Path {
    int input = 0;
    std::vector<size_t> attributes;
  };

  bool emulating_ = false;
  std::vector<std::pair<Path, TensorKind>> tensors_;
};

}  // namespace jitfuse
