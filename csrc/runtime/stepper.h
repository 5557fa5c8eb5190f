#pragma once

#include "runtime/replay.h"

namespace jitfuse::runtime {

/// Goes through the steps of a call, and holds each buffer only while it is needed. If it
/// `lets_go`, that includes inputs. With a `replayer`, the kernels between library steps may go out
/// as graphs.
void launch_steps(const Sequence& sequence, const Target& target, const Run& run, bool lets_go,
                  Replayer* replayer);

}  // namespace jitfuse::runtime
