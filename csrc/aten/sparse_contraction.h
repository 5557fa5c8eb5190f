// A contraction with a model's coefficients, most of which are 0. Only the others are written out:
//
//   "ijk,ni,nj->nk"   =>   concat(a[n, 0] * (0.5 * b[n, 1] + …) + …,  …)
#pragma once

#include "aten/contraction.h"

namespace jitfuse::aten {

class SparseContraction {
 public:
  /// `coefficients` are the elements of `sparse`.
  SparseContraction(Factor sparse, const Coefficients& coefficients, std::vector<Factor> dense,
                    Labels result, Extents extents, Guards& guards);

  /// Nothing if its code would be too long, or too few threads would run it.
  std::optional<double> multiplications() const;
  /// The plan then relies on the coefficients.
  Value build();

 private:
  /// The dense factors are first contracted over each label that the sparse one lacks.
  struct Step {
    std::vector<size_t> operands;  ///< the result is appended to the factors
    Labels result;
  };
  /// An element of a dense factor, for all channels: its kind and its coordinates.
  using Slice = std::pair<size_t, std::vector<int64_t>>;
  /// For each component and product of slices, the coefficient.
  using Terms = std::map<std::pair<int64_t, std::vector<Slice>>, double>;

  double elements(const Labels& labels) const;
  void plan_steps();
  void collect_terms();
  Value slice(const Slice& wanted, const Shape& shape);
  /// The sum of terms that have the same component and the same first `depth` slices.
  Value nested_sum(Terms::const_iterator first, Terms::const_iterator last, size_t depth,
                   const Shape& shape);

  Factor sparse_;
  const Coefficients* coefficients_;
  std::vector<Factor> dense_;
  Labels result_;
  Extents extents_;
  Guards* guards_;
  Labels fixed_;       ///< those of the sparse factor
  Labels channels_;    ///< of the result: those that it lacks
  Labels components_;  ///< and the others
  std::vector<Step> steps_;
  std::vector<size_t> left_;   ///< the factors that no step uses
  std::vector<size_t> kinds_;  ///< one of those for each that is different, the outermost first
  Terms terms_;
  std::map<Slice, Value> slices_;
};

}  // namespace jitfuse::aten
