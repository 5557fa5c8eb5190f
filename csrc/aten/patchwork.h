// The contents of a tensor whose parts are written one after the other.
#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"
#include "ir/program.h"

namespace jitfuse::aten {

/// The positions from `begin` up to `end` along each axis. It is never empty.
struct Box {
  std::vector<Size> begin;
  std::vector<Size> end;

  static Box whole(const Shape& shape) { return {std::vector<Size>(shape.size()), shape}; }
  Shape shape(Guards& guards) const;
  friend std::strong_ordering operator<=>(const Box& a, const Box& b) = default;
};

/// A value whose first element lies at `origin`.
struct Patch {
  Value value;
  std::vector<Size> origin;

  /// Its elements at `coordinates`, which are in terms of the axes of `shape`.
  Value at(const Shape& shape, std::vector<Size> coordinates) const;
  /// Its elements in `box`.
  Value within(const Box& box, Guards& guards) const;
};

/// A box that is either one piece, or is split along one axis into smaller patchworks. So the
/// pieces never overlap, each read finds its own in logarithmic time, and no element has a history.
///
///   x[1] = a; x[1, 2:] = b   =>   [ x[:1] | [ a[:2] | b ] | x[2:] ]
///
/// Each comparison of bounds is guarded.
class Patchwork {
 public:
  struct Piece {
    std::optional<Patch> patch;  ///< nothing where the original contents remain
    /// If the piece is all that one write has made, how to store that and no other element.
    std::optional<ir::Store> exact;
  };
  using Original = std::function<Patch(const Box&)>;

  Patchwork(Box box, Piece piece) : box_(std::move(box)), piece_(std::move(piece)) {}

  /// Something that covers `box`.
  Patch read(const Box& box, const Original& original, Guards& guards) const;
  void write(const Box& box, const Piece& piece, Guards& guards);

  bool is_one_piece() const { return parts_.empty(); }

  using Visitor = std::function<void(const Box&, const Piece&)>;
  /// Visits the pieces that overlap `box`, each with its own whole box.
  void visit(const Box& box, Guards& guards, const Visitor& visitor) const;

 private:
  /// The parts that overlap `box`, as a range of their numbers.
  std::pair<size_t, size_t> overlapping(const Box& box, Guards& guards) const;
  Box clip(Box box, size_t part, std::pair<size_t, size_t> range) const;
  void split(size_t axis, const Box& box, Guards& guards);
  void fill(const Box& box, const Patch& patch, Guards& guards);
  void tidy(size_t first, size_t last);

  Box box_;
  Piece piece_;
  size_t axis_ = 0;
  std::vector<Patchwork> parts_;
};

}  // namespace jitfuse::aten
