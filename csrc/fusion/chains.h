#pragma once

#include "fusion/segmenter.h"
#include "ir/builder.h"
#include "schedule/history.h"

namespace jitfuse::fusion {

/// Whether `a @ b` could be the next layer of a chain: `a` is math on a narrow matmul of our own.
bool continues_chain(Value a, Value b, const DeviceProperties& device, const Guards& guards);

/// Joins narrow matmuls that follow each other, and the pointwise kernels that feed them. It
/// fixes their widths.
///
///   {h = tanh(x @ u)},  {y = load h @ v}   =>   {y = tanh(x @ u) @ v}
///
/// The first `given_buffers` are the program's, and the others are intermediates.
std::vector<Segment> join_chains(std::vector<Segment> segments, int given_buffers,
                                 const DeviceProperties& device, const schedule::History& history,
                                 Guards& guards);

}  // namespace jitfuse::fusion
