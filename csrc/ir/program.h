#pragma once

#include <optional>
#include <set>

#include "ir/graph.h"
#include "ir/guards.h"

namespace jitfuse::ir {

/// Memory that a program reads or writes, from its first element on.
struct Buffer {
  DType dtype = DType::F32;
  Size length;   ///< in elements
  Size address;  ///< in bytes; 0 for fresh memory, which is aligned for any access
};

/// Where the elements of a value lie in a buffer.
struct Layout {
  Size offset;
  std::vector<Size> strides;

  bool operator==(const Layout&) const = default;
};

/// Writes every element of `value`. Its axes lie in memory in `order`, outermost first.
///
/// A load gives what the buffer held before the program ran, and no two stores overlap. Only in a
/// kernel's own program can `value` be a Put, whose coordinates are then what the layout is for.
struct Store {
  Id value = 0;
  int buffer = 0;
  std::vector<int> order;
  /// Without it, the value fills a fresh buffer densely.
  std::optional<Layout> part;
  /// The regions of the buffer, as its loads number them, that may share elements with this part.
  std::set<int64_t> overwritten;

  bool operator==(const Store&) const = default;
};

/// A graph and what it is for. A whole plan is one, and so is each kernel that it is divided into.
struct Program {
  Graph graph;
  std::vector<Buffer> buffers;
  std::vector<Store> stores;
};

/// A buffer, and the number that its loads give to a region of it.
using Region = std::pair<int, int64_t>;
/// The number for the loads, in a kernel's own program, of what an earlier kernel has stored.
constexpr int64_t kStoredRegion = -1;

inline Region region_of(const Node& load) {
  return {load.buffer(), std::get<int64_t>(load.constant)};
}

Layout layout_of(const Graph& graph, const Store& store);
/// The layout that puts the elements of `shape` at `offset`, if strides that are not negative can.
std::optional<Layout> strided(const Size& offset, const Shape& shape);

/// That of a Load, if it is strided.
inline std::optional<Layout> layout_of(const Node& node) {
  return node.op == Op::Load ? strided(node.indices[0], node.shape) : std::nullopt;
}
/// The element of the buffer that each element of a value that is no Put goes to.
Size offset_of(const Graph& graph, const Store& store);

/// Whether running one of its stores twice for an element could change the result.
bool has_unrepeatable_store(const Program& program);

/// Whether a store needs a result of a library step.
bool calls_library(const Program& program);

/// For each node, whether a store needs it.
std::vector<bool> live_nodes(const Program& program);

/// For each node, how many stores and operands of live nodes it is.
std::vector<int> count_uses(const Program& program);

/// Copies what the stores need. `copy` gets each node's old id, and the node with new operands.
Program transform(const Program& program, const std::function<Id(Graph&, Id, Node)>& copy);

/// Applies the equalities that `guards` holds to every size, and drops dead nodes.
///
///   t1 = reindex t0 [i0] : f32[s1],  s1 == s0   =>   t0
Program specialize(const Program& program, const Guards& guards);

/// For a part that is yet to be ordered among others, which takes the regions of its loads.
Program specialize_part(const Program& program, const Guards& guards);

}  // namespace jitfuse::ir
