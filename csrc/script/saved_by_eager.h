#pragma once

// What eager's autograd saves is observed in the rehearsal: saving a tensor adds an owner to it.

#include <ATen/core/Tensor.h>

#include <set>

#include "aten/traced.h"
#include "script/roles.h"

namespace jitfuse::script {

/// The tensors among `values` and in their lists.
std::vector<at::Tensor> tensors_in(const Stack& values);

/// How many owners the arguments of a call had before it.
class Holders {
 public:
  Holders() = default;
  explicit Holders(const Stack& arguments);

  /// The storages of those arguments, and of the `results`, that have gained another owner.
  std::set<const void*> saved_since(const Stack& results) const;

 private:
  std::vector<std::pair<at::Tensor, size_t>> counts_;
};

/// Notes in the memories of the tensors among `values` whether their storages are `saved`.
void note_saved(const std::vector<aten::Traced>& values, const std::set<const void*>& saved);

}  // namespace jitfuse::script
