// An operator without a lowering, as a library step. Nothing says what sizes its results have, so
// each is guessed to be an operand's that is equal now, or else a constant.

#include <algorithm>

#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// An axis is most likely one at the same place, counted from the first and then from the last.
Size guess_size(const Call& call, const std::vector<int64_t>& sizes, int axis) {
  Size best = sizes[axis];
  int best_score = 0;
  for (const TensorRef& operand : call.operands()) {
    for (int own = 0; own < operand->rank(); ++own) {
      const int score = own == axis ? 3 : operand->rank() - own == std::ssize(sizes) - axis ? 2 : 1;
      if (operand->observed.sizes[own] == sizes[axis] && score > best_score) {
        best = operand->sizes[own];
        best_score = score;
      }
    }
  }
  return best;
}

Traced as_step(Call& call) {
  supported_if(call.results() > 0 && !call.operands().empty(), "it takes or gives no tensor");
  std::vector<TensorRef> results;
  std::set<const void*> storages;
  for (const TensorRef& operand : call.operands()) {
    storages.insert(operand->observed.storage);
  }
  while (results.size() < call.results()) {
    const Observed& seen = call.observed();
    supported_if(!seen.requires_grad, "it has no lowering, and a gradient flows through it");
    supported_if(storages.insert(seen.storage).second, "it has no lowering, and gives a view");
    Shape shape;
    for (int axis = 0; axis < std::ssize(seen.sizes); ++axis) {
      shape.push_back(guess_size(call, seen.sizes, axis));
    }
    const Value value = call.by_aten(static_cast<int>(results.size()), shape, /*is_guess=*/true);
    results.push_back(call.fresh(value, value.shape()));
  }
  return list_of(results);
}

}  // namespace

const Entry& foreign_entry() {
  static const Entry entry{.lower = as_step, .takes_complex = true};
  return entry;
}

}  // namespace jitfuse::aten
