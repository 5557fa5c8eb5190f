#pragma once

#include "autodiff/functions.h"

namespace jitfuse::autodiff {

/// Chooses, by a min-cut, what each of the `functions` of one pass saves for its backward, which
/// computes the rest again. It adds to `stores` the values that are written for that alone.
///
///   y = gelu(x * w)         saves x and w, which eager saves too
///   y = gelu(x + bias)      saves x + bias, since eager lets the caller overwrite x
///   y = layer_norm(a + b)   saves a + b, and two numbers for each row
///
/// `loaded` are the values that the pass itself loads, because an earlier one has saved them.
void choose_saved(Tape& tape, std::vector<Function>& functions, std::vector<ir::Store>& stores,
                  const Homes& loaded, const Guards& guards);

/// The saved buffers of what a backward `pass` does not run, as eager frees only what it has run.
std::set<int> needed_outside(const Tape& tape, const Function& function, const Span& pass);

}  // namespace jitfuse::autodiff
