#pragma once

#include "autodiff/functions.h"

namespace jitfuse::autodiff {

/// Chooses, by a minimum cut, what each of the `functions` of one pass saves for its backward,
/// which computes the rest again. It adds to `stores` the values that must be written for that
/// alone.
///
///   y = gelu(x + bias)      saves x and bias, which are in memory anyway
///   y = layer_norm(a + b)   saves a + b, and two numbers for each row
///
/// `loaded` are the values that the pass itself loads, because an earlier one has saved them.
void choose_saved(Tape& tape, std::vector<Function>& functions, std::vector<ir::Store>& stores,
                  const Homes& loaded, const ir::Guards& guards);

}  // namespace jitfuse::autodiff
