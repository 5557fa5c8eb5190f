#pragma once

// The gradient of each primitive: eager's formula, where it has an operator of the same name.

#include "ir/indexing.h"
#include "ir/marks.h"

namespace jitfuse::autodiff {

/// The values that a node's rule may use: its inputs, and for a scatter those of its update too.
std::vector<Id> arguments_of(const ir::Graph& graph, const ir::Node& node);

/// The gradients of the inputs of a node that is neither a Reindex nor a Mark without a rule.
/// `pullback` holds its `arguments_of`.
ir::Gradients pull_back(const ir::Node& node, const ir::Pullback& pullback);

/// The gradients of `base` and `source`, where `result` is the extreme of those that collide.
ir::Gradients shared_among_ties(Value gradient, Value result, Value base, Value source,
                                const std::vector<ir::Coordinate>& places);

/// Whether there is a rule for each active input of `node`.
bool has_rule(const ir::Graph& graph, const ir::Node& node);

}  // namespace jitfuse::autodiff
