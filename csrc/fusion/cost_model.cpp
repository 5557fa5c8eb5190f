#include "fusion/cost_model.h"

#include <algorithm>

#include "schedule/survey.h"

namespace jitfuse::fusion {

double CostModel::computing(double points, double instructions) const {
  constexpr double kHidden = 12;
  constexpr double kPerCycle = 96;  // of the 128 that a multiprocessor can issue
  return points * std::max(0.0, instructions - kHidden) /
         (device_.multiprocessors * kPerCycle * device_.cycles_per_us);
}

double instructions(const ir::Node& node) { return schedule::work_of(node); }

}  // namespace jitfuse::fusion
