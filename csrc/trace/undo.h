#pragma once

#include "eager/tensors.h"

namespace jitfuse {

/// The elements of a tensor that one operator is about to write to, and what they hold.
class Undo {
 public:
  /// `target` is among the `arguments` of the operator with this `name`. No two of its elements may
  /// be one by a stride of 0.
  Undo(const at::Tensor& target, const std::string& name, const Stack& arguments);

  /// Whether it writes to all of `target`, or else to places that other tensors give.
  bool is_whole() const { return indices_.empty(); }

  /// Gives the bytes that this takes.
  size_t remember();
  void restore() const;

 private:
  at::Tensor target_;  ///< the same memory, with no history, version or lazy sign
  c10::List<std::optional<at::Tensor>> indices_;
  std::optional<int64_t> scattered_axis_;
  at::Tensor before_;
};

}  // namespace jitfuse
