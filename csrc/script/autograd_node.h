#pragma once

// The node that stands for a part of a plan in autograd's graph.

#include <torch/csrc/autograd/edge.h>

#include "script/plan.h"

namespace jitfuse::script {

using Edges = std::vector<torch::autograd::Edge>;

/// Gives the results of a run their history, and saves what their gradients need. `edges` are those
/// that the lineage inherits. Saved-tensor hooks run here, so what this throws is the user's.
void record_lineage(const Lineage& lineage, const Frame& frame, const Registers& registers,
                    Edges edges = {});

/// False if eager's backward through `result` would only raise an error.
bool has_derivative(const at::Tensor& result);

/// Makes a stand-in require a gradient without being a leaf, so that it can be written to.
void give_some_history(const at::Tensor& stand_in);

}  // namespace jitfuse::script
