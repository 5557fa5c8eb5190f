#pragma once

#include "schedule/domain.h"
#include "schedule/reach.h"

namespace jitfuse::schedule {

/// One sweep over a row. All visits are in terms of the domain's axes.
struct Pass {
  /// Values of the whole row that the sweep needs, and that are computed once before it.
  std::vector<Visit> row_values;
  std::vector<ir::Id> reductions;
  std::vector<int> stores;  ///< of elements, by their number in the program
  /// Values of elements that it computes and a later pass needs again.
  std::vector<Visit> handed_on;
};

/// Orders a kernel's work by what it must wait for. Reductions that do not depend on each other
/// share a pass, and an element is stored in the first pass that can. In a kernel that overwrites
/// what it reads, all are stored in the last.
///
///   e = exp(x - amax(x)); e / sum(e)   =>   amax, handing on x;  sum, handing on e;  the store
std::vector<Pass> plan_passes(const ir::Program& program, const Domain& domain,
                              const ir::Guards& guards);

/// The visit that a store makes, in terms of the domain's axes.
Visit visit_of(const ir::Program& program, const ir::Store& store, const Domain& domain);

}  // namespace jitfuse::schedule
