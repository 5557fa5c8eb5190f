#pragma once

// The math IR: what is computed, with no word on where or in which order.

#include <memory>

#include "ir/primitive.h"
#include "ir/routine.h"
#include "ir/size.h"
#include "support/source_line.h"

namespace jitfuse::ir {

using Id = int;

struct Value;
struct Pullback;
/// Gives the gradient of each input of a mark. See ir/marks.h.
using Rule = std::function<std::vector<Value>(const Pullback&)>;

/// The user's operator that a node came from. It is no part of the node's identity.
struct Origin {
  std::string name;
  std::vector<int> order;  ///< how eager lays out the axes of its result, outermost first
  int call = 0;            ///< which call of it; the nodes of its gradient have the same
  Locator line;

  /// The same operator, for nodes that are no part of its call or its layout.
  Origin loosened() const { return {.name = name, .line = line}; }
};

// What a primitive has besides its operands.
enum class BufferNumber : int {};
enum class AxisNumber : int {};
enum class AxisBits : int {};
enum class ResultNumber : int {};
enum class Rounding : uint8_t { None, Tf32 };
enum class MarkKind : uint8_t {
  Plain,
  Variable,     ///< gradients end here
  Remembering,  ///< the gradient goes to operand 1, and its own history includes the later ones
  Freed,  ///< eager has let go of what it saved, so a gradient that comes for an input is an error
};
/// A Constant of 0 that is not the user's.
enum class Zero : uint8_t {
  Padding,  ///< around the gradient of a slice; adding it changes nothing
  Skipped,  ///< a sum of products with coefficients of 0; a product with it is 0 too
};
using Attribute = std::variant<std::monostate, BufferNumber, AxisNumber, AxisBits, ResultNumber,
                               Rounding, MarkKind, Zero>;

/// A tensor-valued expression. The operands of a pointwise primitive have its shape or no axes.
///
///   Constant  `constant`
///   Argument  the host's value of `indices[0]`; for a floating dtype, the bits of a double
///   Index     `indices[0]`, in terms of the node's axes
///   Load      element `indices[0]` of its `buffer`, which lies in the region numbered `constant`
///   Reindex   the operand at the coordinates `indices`, in terms of the node's axes
///   Concat    the operands one after the other along its `axis`
///   Assembly  its operands, each at coordinates in terms of its own axes. `indices` has those of
///             one after the other. It is always in memory, so no kernel has it.
///   Gather    operand 0 at the coordinates `indices`. For each axis among its `indexed_axes`,
///             `indices` has its extent instead, and the next operand, an int64 of the node's
///             shape, is the coordinate. One out of range is an error on the device. With
///             `kCountsDown`, each read first takes 1 from the element, atomically.
///   Put, …    the elements of operand 0, each bound for the place that a Gather would read. One
///             more operand has the order in which its rows are best taken.
///   Scatter   operand 0, after operand 1, which is a Put, has replaced or updated its elements
///   Mark      is operand 0, whose gradient `rule` hands to the other operands instead. It has
///             a MarkKind. No two marks are one node.
///   Exact     is its operand, computed with the same bits wherever it is computed
///   Philox    word 3, of 32 bits, of the block that key 0 gives for the counter in 1 and 2
///   Sum, …    reduce the axes along which the node has size 1
///   Deviation is the sum of squared distances from the mean, along those axes
///   SumExp    sums exp(x - amax x). It is 0 if that maximum is -inf, and anything if it is +inf.
///   Library   one `result` of the routine in `library`
///   Matmul    the product of [..., m, k] and [..., k, n], by a kernel of our own, in their
///             compute type. Its Rounding says whether float32 operands may become TF32. With
///             `indices`, K has `indices[1]` parts of length `indices[0]`, the last perhaps
///             shorter, and the result is [batch * part, m, n]. With four operands it is attention:
///             the first stands for softmax(first + `constant` * third @ fourth), or for zeros in
///             a row that is all -inf. With three, the second is the windows of the third for the
///             convolution in `library`, and a window's last axis has `constant` elements.
///   CumSum    running sums along its `axis`
///   Bits      of a float32, as a uint32
///   Complex   joins two parts, which Real and Imag take out again
///   Cast      converts, and rounds as the dtype demands
///   Widen     takes a 16-bit float to float32 to compute with it
///   Narrow    takes that result back; it rounds only if it is stored
struct Node {
  Op op = Op::Constant;
  DType dtype = DType::F32;
  Shape shape;
  std::vector<Id> operands;
  std::vector<Size> indices;
  Attribute attribute;
  Number constant;
  std::shared_ptr<const Origin> origin;
  std::shared_ptr<const Rule> rule;
  std::shared_ptr<const LibraryResult> library;

  int buffer() const { return static_cast<int>(std::get<BufferNumber>(attribute)); }
  int axis() const { return static_cast<int>(std::get<AxisNumber>(attribute)); }
  unsigned indexed_axes() const { return static_cast<int>(std::get<AxisBits>(attribute)); }
  int result() const { return static_cast<int>(std::get<ResultNumber>(attribute)); }
  bool has(Attribute wanted) const { return attribute == wanted; }
};

bool differ_only_in_operands(const Node& a, const Node& b);

inline Origin origin_of(const Node& node) { return node.origin ? *node.origin : Origin(); }

/// Immutable nodes in an order in which operands come first. Equal nodes are one node.
class Graph {
 public:
  /// Checks and simplifies `node`, and gives the id of what computes it.
  Id add(Node node);

  const Node& operator[](Id id) const { return nodes_[id]; }
  Id size() const { return static_cast<Id>(nodes_.size()); }

  /// Whether a gradient can flow from the node to a variable.
  bool is_active(Id id) const { return active_[id]; }

  /// Makes a mark `Freed`. It leads straight to `variables`, so that nothing is saved for the way.
  void free(Id mark, const std::vector<Id>& variables);

  /// Whether it has the same nodes in the same order, from operators of the same names.
  bool is_like(const Graph& other) const;
  /// Equal for graphs that are alike.
  uint64_t hash() const;

  /// Names the origin of the nodes that are added from now on and have none.
  void set_origin(Origin origin) { origin_ = std::make_shared<const Origin>(std::move(origin)); }

 private:
  std::optional<Id> simplify(const Node& node);
  std::optional<Id> simplify_reindex(const Node& node);
  std::optional<Id> simplify_conversion(const Node& node);

  std::vector<Node> nodes_;
  std::vector<bool> active_;
  std::unordered_multimap<uint64_t, Id> numbering_;
  std::shared_ptr<const Origin> origin_;
};

/// The axes of its operand that a reduction removes.
std::vector<int> reduced_axes(const Graph& graph, const Node& node);

/// How a value lies in memory if it is stored: as eager would have laid it out.
std::vector<int> preferred_order(const Node& node);

/// What `id` is a view of, or else `id` itself.
Id source_of(const Graph& graph, Id id);

/// The operands that its gradient goes to.
inline std::span<const Id> inputs_of(const Node& node) {
  return std::span(node.operands).subspan(node.op == Op::Mark ? 1 : 0);
}

/// Whether a Gather or a Put takes the coordinate along `axis` from an operand.
inline bool is_indexed(const Node& node, size_t axis) {
  return (node.indexed_axes() >> axis & 1) != 0;
}

/// The `constant` of a Gather that changes its table, which must be in memory and its own.
constexpr Number kCountsDown = int64_t{-1};

inline bool has_order(const Node& node) {
  return node.op == Op::PutSum && node.indexed_axes() == 1 && node.operands.size() == 3;
}

inline bool attends(const Node& matmul) { return matmul.operands.size() == 4; }
inline bool convolves(const Node& matmul) { return matmul.operands.size() == 3; }

/// How many of its operands a Matmul multiplies.
inline int factors_of(const Node& matmul) { return attends(matmul) ? 4 : 2; }

/// The part of K that a Matmul's block goes through, which is all of it unless it is split.
inline Size part_of_k(const Graph& graph, const Node& matmul) {
  return matmul.indices.empty() ? graph[matmul.operands[0]].shape.back() : matmul.indices[0];
}

/// The length of a part is a power of two, and at least this, which any stage of a tile divides.
constexpr int kShortestPartOfK = 128;

/// Index expressions grow with each reshape of a permutation. Past this weight they are not
/// composed any further: the value is stored instead.
constexpr int64_t kHeaviestIndex = 400;

int64_t weight(std::span<const Size> indices);

}  // namespace jitfuse::ir

namespace jitfuse {
using ir::Id;
}  // namespace jitfuse
