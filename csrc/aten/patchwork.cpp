#include "aten/patchwork.h"

#include <array>

namespace jitfuse::aten {
namespace {

/// Whether `a < b`, where `a <= b` is known. An equality is worth more to the guards than a bound.
bool differs(const Size& a, const Size& b, Guards& guards) {
  return guards.hint(a) == guards.hint(b) ? !guards.equal(a, b) : guards.less(a, b);
}

bool is_same(const std::optional<Patch>& a, const std::optional<Patch>& b) {
  return a && b && a->value.id == b->value.id && a->origin == b->origin;
}

}  // namespace

Shape Box::shape(Guards& guards) const {
  Shape extents;
  for (size_t axis = 0; axis < begin.size(); ++axis) {
    extents.push_back(guards.extent(end[axis] - begin[axis]));
  }
  return guards.resolve(extents);
}

Value Patch::at(const Shape& shape, std::vector<Size> coordinates) const {
  const Shape own = value.shape();
  for (size_t axis = 0; axis < coordinates.size(); ++axis) {
    coordinates[axis] = own[axis] == 1 ? Size(0) : coordinates[axis] - origin[axis];
  }
  return reindex(value, shape, std::move(coordinates));
}

Value Patch::within(const Box& box, Guards& guards) const {
  const Shape shape = box.shape(guards);
  std::vector<Size> coordinates = axes_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    coordinates[axis] = coordinates[axis] + box.begin[axis];
  }
  return at(shape, std::move(coordinates));
}

std::pair<size_t, size_t> Patchwork::overlapping(const Box& box, Guards& guards) const {
  const Size& begin = box.begin[axis_];
  const Size& end = box.end[axis_];
  const auto first =
      std::partition_point(parts_.begin(), parts_.end() - 1, [&](const Patchwork& part) {
        return guards.hint(part.box_.end[axis_]) <= guards.hint(begin);
      });
  const auto last = std::partition_point(first + 1, parts_.end(), [&](const Patchwork& part) {
    return guards.hint(part.box_.begin[axis_]) < guards.hint(end);
  });
  // The splits on both sides of each bound.
  for (const auto part : {first, first + 1}) {
    if (part != parts_.begin() && part != parts_.end()) {
      guards.less(begin, part->box_.begin[axis_]);
    }
  }
  for (const auto part : {last - 1, last}) {
    if (part != parts_.begin() && part != parts_.end()) {
      guards.less(part->box_.begin[axis_], end);
    }
  }
  return {first - parts_.begin(), last - parts_.begin()};
}

Box Patchwork::clip(Box box, size_t part, std::pair<size_t, size_t> range) const {
  if (part != range.first) {
    box.begin[axis_] = parts_[part].box_.begin[axis_];
  }
  if (part + 1 != range.second) {
    box.end[axis_] = parts_[part].box_.end[axis_];
  }
  return box;
}

Patch Patchwork::read(const Box& box, const Original& original, Guards& guards) const {
  if (parts_.empty()) {
    return piece_.patch ? *piece_.patch : original(box);
  }
  const auto range = overlapping(box, guards);
  if (range.first + 1 == range.second) {
    return parts_[range.first].read(box, original, guards);
  }
  std::vector<Value> pieces;
  for (size_t part = range.first; part < range.second; ++part) {
    const Box inner = clip(box, part, range);
    pieces.push_back(parts_[part].read(inner, original, guards).within(inner, guards));
  }
  // Reading a later piece may have taught the guards more about the sizes of an earlier one.
  for (Value& piece : pieces) {
    piece = broadcast(piece, guards.resolve(piece.shape()));
  }
  return {
      concat(pieces, static_cast<int>(axis_), [&](const Size& sum) { return guards.extent(sum); }),
      box.begin};
}

void Patchwork::visit(const Box& box, Guards& guards, const Visitor& visitor) const {
  if (parts_.empty()) {
    visitor(box_, piece_);
    return;
  }
  const auto range = overlapping(box, guards);
  for (size_t part = range.first; part < range.second; ++part) {
    parts_[part].visit(clip(box, part, range), guards, visitor);
  }
}

void Patchwork::write(const Box& box, const Piece& piece, Guards& guards) {
  fill(box, piece.patch.value(), guards);
  Patchwork* tile = this;
  while (!tile->parts_.empty()) {
    const auto [first, last] = tile->overlapping(box, guards);
    if (first + 1 != last) {
      return;
    }
    tile = &tile->parts_[first];
  }
  if (guards.hints(tile->box_.begin) == guards.hints(box.begin) &&
      guards.hints(tile->box_.end) == guards.hints(box.end)) {
    tile->piece_.exact = piece.exact;
  }
}

void Patchwork::fill(const Box& box, const Patch& patch, Guards& guards) {
  size_t axis = 0;
  while (axis < box.begin.size() && !differs(box_.begin[axis], box.begin[axis], guards) &&
         !differs(box.end[axis], box_.end[axis], guards)) {
    ++axis;
  }
  if (axis == box.begin.size()) {
    parts_.clear();
    piece_ = {patch};
    return;
  }
  if (parts_.empty()) {
    split(axis, box, guards);
  }
  const auto range = overlapping(box, guards);
  for (size_t part = range.first; part < range.second; ++part) {
    parts_[part].fill(clip(box, part, range), patch, guards);
  }
  tidy(range.first, range.second);
}

void Patchwork::split(size_t axis, const Box& box, Guards& guards) {
  axis_ = axis;
  const std::array bounds{box_.begin[axis], box.begin[axis], box.end[axis], box_.end[axis]};
  for (size_t at = 0; at + 1 < bounds.size(); ++at) {
    if (at == 1 || differs(bounds[at], bounds[at + 1], guards)) {
      Patchwork& part = parts_.emplace_back(box_, Piece{piece_.patch});
      part.box_.begin[axis] = bounds[at];
      part.box_.end[axis] = bounds[at + 1];
    }
  }
  piece_ = {};
}

/// Takes the parts of parts that are split along the same axis as its own, and joins neighbours
/// that show the same patch.
void Patchwork::tidy(size_t first, size_t last) {
  std::vector<Patchwork> flat;
  const auto append = [&](Patchwork& part) {
    if (!flat.empty() && flat.back().parts_.empty() && part.parts_.empty() &&
        is_same(flat.back().piece_.patch, part.piece_.patch)) {
      flat.back().box_.end[axis_] = part.box_.end[axis_];
      flat.back().piece_.exact.reset();
    } else {
      flat.push_back(std::move(part));
    }
  };
  const std::span changed(&parts_[first], last - first);
  for (Patchwork& part : changed) {
    const bool nested = !part.parts_.empty() && part.axis_ == axis_;
    for (Patchwork& each : nested ? std::span(part.parts_) : std::span(&part, 1)) {
      append(each);
    }
  }
  const auto begin = parts_.begin() + static_cast<ptrdiff_t>(first);
  parts_.insert(parts_.erase(begin, begin + std::ssize(changed)),
                std::make_move_iterator(flat.begin()), std::make_move_iterator(flat.end()));
}

}  // namespace jitfuse::aten
