// cuDNN's forms of a convolution that also do the math behind it:
//
//   relu(convolution(x, w) + bias [+ z])   =>   one library step
#pragma once

#include "fusion/matmuls.h"
#include "ir/builder.h"

namespace jitfuse::fusion {

/// Follows a program while it is copied node by node.
class FusedForms {
 public:
  /// A form saves a pass only if its result and `z` are `in_memory` anyway.
  FusedForms(const ir::Program& program, const std::vector<bool>& in_memory,
             const Libraries& libraries, const DeviceProperties& device, Guards& guards);

  /// Whether there is one for that convolution, should it stay a library step.
  bool serves(Id convolution) const { return served_.contains(convolution); }

  /// What takes the place of node `old`, of which `plain` is a copy.
  Value copy(Id old, Value plain);

 private:
  struct Form {
    Id convolution = -1;
    std::optional<Id> bias;  ///< unless the convolution has one
    std::optional<Id> addend;
  };

  std::map<Id, Form> forms_;  ///< by their results
  std::set<Id> served_;
  std::vector<Id> copies_;
};

}  // namespace jitfuse::fusion
