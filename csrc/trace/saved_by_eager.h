#pragma once

// What eager's autograd saves is observed in the rehearsal: saving a tensor adds an owner to it.

#include <set>

#include "eager/tensors.h"

namespace jitfuse {

/// Tensors of one call that autograd has kept, by their identity.
struct Kept {
  std::set<const void*> all;
  std::set<const void*> themselves;  ///< rather than a view of them
};

/// How many owners the arguments of a call had before it.
class Holders {
 public:
  Holders() = default;
  explicit Holders(const Stack& arguments);

  /// Those arguments, and those of the `results`, that have gained another owner.
  Kept kept_since(const Stack& results) const;

 private:
  struct Count {
    at::Tensor tensor;
    size_t own = 0;
    size_t of_storage = 0;
  };

  std::vector<Count> counts_;
};

/// Notes in the memories of the tensors among `values` that a call has used them, and whether it
/// has `kept` them for the results with these `marks`.
void note_use(const std::vector<Traced>& values, const Kept& kept,
              const std::map<const aten::Tensor*, Id>& marks);

/// Notes that the operator with this `mark` has made all that `result` holds.
void note_maker(const aten::Tensor& result, const Kept& kept, Id mark);

}  // namespace jitfuse
