#pragma once

#include "ir/graph.h"

namespace jitfuse::schedule {

/// What a kernel with reductions, or with a running sum, iterates over: the shape of their operand,
/// seen as rows. Everything else in such a kernel is placed by the axes of this shape.
struct Domain {
  Shape shape;
  std::vector<int> reduced;
  bool scans = false;
  /// That of a matmul is the shape of its result, and has no reduced axes.
  bool is_matmul = false;

  bool is_reduced(int axis) const;
  std::vector<int> kept() const;
  Size rows() const;
  Size length() const;
  /// The domain whose rows are this one's columns.
  Domain across() const;

  /// Where each element of a value of `other` shape is computed, if it has one element for each
  /// element of the domain or for each row, in the same row-major order, or if it `repeats`.
  std::optional<std::vector<Size>> coordinates_of(const Shape& other) const;
  /// Whether `other` is like one of a few equal pieces of the rows, as a cell's state is to its
  /// gates. Each of its elements is then computed once in every piece.
  bool repeats(const Shape& other) const;
  /// Whether these coordinates change along a row.
  bool varies(std::span<const Size> coordinates) const;

  bool operator==(const Domain&) const = default;
};

/// Stores that share a kernel, as far as it matters to its scheduler.
struct Cohort {
  std::optional<Domain> domain;
  std::vector<const Shape*> shapes;  ///< of each store
  int reductions = 0;
  size_t nodes = 0;
};

/// Whether it is a reduction, a running sum or a matmul of our own.
inline bool has_domain(const ir::Node& node) {
  return reduces(node.op) || node.op == Op::CumSum || node.op == Op::Matmul;
}

/// Whether an element needs more of its operands than one thread would compute for it.
inline bool is_collective(const ir::Node& node) {
  return has_domain(node) || node.op == Op::Library || node.op == Op::Assembly;
}

Domain domain_of(const ir::Graph& graph, const ir::Node& node);
/// The domain of a kernel's graph, which is that of its first reduction. The others share it, or in
/// a two-way kernel may run across it.
std::optional<Domain> domain_of(const ir::Graph& graph);

}  // namespace jitfuse::schedule
