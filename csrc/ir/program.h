#pragma once

#include "ir/graph.h"
#include "ir/guards.h"

namespace jitfuse::ir {

/// Memory that a program reads or writes, from its first element on.
struct Buffer {
  DType dtype = DType::F32;
  Size length;   ///< in elements
  Size address;  ///< in bytes; 0 for fresh memory, which is aligned for any access
};

/// Writes every element of `value` into a dense buffer whose axes lie in `order`, outermost first.
struct Store {
  Id value = 0;
  int buffer = 0;
  std::vector<int> order;
};

/// A graph and what it is for. A whole plan is one, and so is each kernel that it is cut into.
struct Program {
  Graph graph;
  std::vector<Buffer> buffers;
  std::vector<Store> stores;
};

/// For each node, whether a store needs it.
std::vector<bool> live_nodes(const Program& program);

/// Copies what the stores need. `copy` gets each node's old id, and the node with new operands.
Program transform(const Program& program, const std::function<Id(Graph&, Id, Node)>& copy);

/// Applies the equalities that `guards` holds to every size, and drops dead nodes.
///
///   t1 = reindex t0 [i0] : f32[s1],  s1 == s0   =>   t0
Program specialize(const Program& program, const Guards& guards);

}  // namespace jitfuse::ir
