#pragma once

#include "schedule/domain.h"
#include "schedule/reach.h"

namespace jitfuse::schedule {

/// One sweep over a row. All visits are in terms of the domain's axes.
struct Pass {
  /// Values of the whole row that the sweep needs, and that are computed once before it.
  std::vector<Visit> row_values;
  std::vector<Id> reductions;
  std::vector<Id> columns;  ///< reductions across the rows, in a two-way kernel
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
                              const Guards& guards);

/// The visit that a store makes, in terms of the domain's axes.
Visit visit_of(const ir::Program& program, const ir::Store& store, const Domain& domain);

/// The numbers of the stores that have an element for each column, in a two-way kernel.
std::set<int> column_stores(const ir::Program& program, const Domain& domain);

/// How many values an accumulator of `reduction` holds.
int fields_of(Op reduction);

/// What the passes need room for. Words are registers.
struct Footprint {
  size_t passes = 0;
  bool stores_elements = false;
  int64_t kept_words = 1;      ///< the most that one pass hands on of an element
  int64_t all_kept_words = 0;  ///< what they all hand on
  /// The loads of an element from which all that could be computed again, and what that costs.
  int64_t reread_bytes = 0;
  int64_t repeated_instructions = 0;
  int64_t accumulator_words = 0;  ///< of a row, with those that a step needs
  int64_t row_words = 0;          ///< the most values of a whole row that one pass computes
  int64_t column_words = 0;
};

Footprint footprint_of(const ir::Program& program, const Domain& domain, const Guards& guards);

}  // namespace jitfuse::schedule
