#pragma once

#include "fusion/cost_model.h"
#include "fusion/library_layouts.h"
#include "ir/program.h"
#include "schedule/limits.h"

namespace jitfuse::fusion {

using schedule::Limits;

enum class Storage : uint8_t {
  None,       ///< it is computed where it is used
  Kept,       ///< for later kernels; the one that stores it may go on to use it
  Stored,     ///< one store writes it to memory
  Assembled,  ///< several stores do: a scatter's base and updates, or a concatenation's pieces
  Called,     ///< a library step does
};

/// Chooses the values that are read from memory instead of being computed where they are used.
///
/// A reduction or running sum is always materialised, though the segmenter may take it back into
/// the kernel that uses it. So is a value that is modelled to take longer to compute for each use
/// than a launch and a trip through memory, or with which a kernel would outgrow its limits:
///
///   x[n, m] * lgamma(w[m])   =>   t = lgamma(w);  x * t        if n * m is large
///
/// So is each of the `pins`, and an operand of a matmul unless it is a few instructions on
/// what is in memory anyway.
///
/// A value that is needed both before and after a matmul, as a residual stream or a cell's
/// state is, is kept if that moves fewer bytes than computing it again.
///
/// A scatter is assembled. So is a concatenation whose pieces build on each other, as the steps of
/// a recurrence do, so that one thread can compute and store an element of each.
std::vector<Storage> choose_storage(const ir::Program& program, const Pins& pins,
                                    const CostModel& model, const Limits& limits,
                                    const Guards& guards);

}  // namespace jitfuse::fusion
