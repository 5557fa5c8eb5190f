#pragma once

#include "script/bytecode.h"

namespace jitfuse::script {

/// The operation of a `jitfuse::Region` node whose subgraph is `graph`, with so many inputs. If it
/// is `beside_writes` of its script, it saves for backward only what eager does.
std::function<void(Stack&)> make_region(const std::shared_ptr<torch::jit::Graph>& graph,
                                        size_t inputs, bool beside_writes);

/// That the interpreter takes over, once for each message.
void warn_once(const std::string& message);

/// Warns, once for each message, that an error of ours has cost a fallback. Under JITFUSE_STRICT
/// it throws instead, unless that is a Limit.
void report_failure(const std::exception& failure);

}  // namespace jitfuse::script
