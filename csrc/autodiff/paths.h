#pragma once

// Which parts of a function's body a backward pass runs. Eager runs a node only if it lies between
// a result that has a gradient and an input that is wanted.

#include <unordered_map>

#include "ir/graph.h"
#include "support/bit_set.h"

namespace jitfuse::autodiff {

/// The outputs whose gradients arrive at a node, and the inputs that it leads to, by their numbers.
struct Span {
  BitSet outputs;
  BitSet inputs;

  bool meets(const Span& other) const {
    return outputs.meets(other.outputs) && inputs.meets(other.inputs);
  }
  friend std::strong_ordering operator<=>(const Span& a, const Span& b) = default;
};

struct Function;

/// For each node of the function's body, and each of its inputs.
std::unordered_map<Id, Span> spans_of(const ir::Graph& marked, const Function& function);

}  // namespace jitfuse::autodiff
