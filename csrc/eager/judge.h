// Whether two results differ by more than rounding.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

namespace jitfuse {

/// The same results again, computed in float64. From `trial` 1 on, values are disturbed about as
/// much as rounding would, which shows the elements that hang on a tie or a threshold.
using Recomputation = std::function<std::vector<at::Tensor>(int trial)>;

struct Difference {
  size_t result = 0;
  std::string text;
};

/// An element is right if it is within `assert_close`'s defaults of `want`; or, beyond those, no
/// further from float64 than three times `want`'s worst distance and its own sensitivity together.
std::optional<Difference> find_difference(const std::vector<at::Tensor>& got,
                                          const std::vector<at::Tensor>& want,
                                          const Recomputation& recompute);

/// `x` with each element off by up to a few units in the last place of `precision`.
at::Tensor disturbed(const at::Tensor& x, at::ScalarType precision, at::Generator& generator);

/// float64 or complex128 if `dtype` is inexact, and else `dtype`.
at::ScalarType widest_like(at::ScalarType dtype);

}  // namespace jitfuse
