#include "autodiff/unindex.h"

#include <algorithm>
#include <map>

#include "ir/simplify.h"

namespace jitfuse::autodiff {
namespace {

using ir::Atom;

bool mentions_axis(const Size& index, int axis) {
  return index.mentions(
      [&](const Atom& atom) { return atom->kind == Atom::Kind::Variable && atom->id == axis; });
}

/// A coordinate as `start + Σ step * axis`.
struct Affine {
  Size start;
  std::map<int, Size> steps;
};

std::optional<Affine> as_affine(const Size& coordinate) {
  Affine affine;
  for (ir::Term term : coordinate.terms()) {
    std::vector<Atom> varying = term.factors;
    std::erase_if(varying, [](const Atom& atom) { return !atom->on_device; });
    std::erase_if(term.factors, [](const Atom& atom) { return atom->on_device; });
    if (varying.size() > 1 || (varying.size() == 1 && varying[0]->kind != Atom::Kind::Variable)) {
      return std::nullopt;
    }
    Size& sum = varying.empty() ? affine.start : affine.steps[varying[0]->id];
    sum = sum + Size({term});
  }
  return affine;
}

/// `gradient` with each element added to `source` at `coordinates`, on its way to being solved.
class Transposition {
 public:
  Transposition(Value gradient, Shape source, std::vector<Size> coordinates, Guards& guards)
      : gradient_(gradient),
        source_(std::move(source)),
        coordinates_(std::move(coordinates)),
        guards_(guards) {}

  Share run(bool overruns) {
    sum_unused_axes();
    for (size_t axis = 0; axis < source_.size(); ++axis) {
      while (!as_affine(coordinates_[axis])) {
        if (const auto whole = overruns ? std::nullopt : through_merged_axes(axis)) {
          return {*whole};
        }
        if (!undo_division(axis)) {
          return {by_scatter()};
        }
      }
    }
    sum_unused_axes();
    for (size_t axis = 0; axis < source_.size(); ++axis) {
      make_steps_positive(axis);
    }
    return solve();
  }

 private:
  int64_t uses_of(int axis) const {
    return std::ranges::count_if(coordinates_,
                                 [&](const Size& each) { return mentions_axis(each, axis); });
  }

  void sum_unused_axes() {
    std::vector<int> unused = ir::natural_order(gradient_.shape().size());
    std::erase_if(unused, [&](int axis) { return uses_of(axis) > 0; });
    gradient_ = reduce(Op::Sum, gradient_, unused);
  }

  /// Reads the gradient's `axis` at `old`, which is in terms of a new `shape`.
  void change_axis(int axis, const Shape& shape, const Size& old) {
    std::vector<Size> at = axes_of(shape);
    at.resize(gradient_.shape().size());
    at[axis] = old;
    gradient_ = reindex(gradient_, shape, at);
    for (Size& coordinate : coordinates_) {
      coordinate = substitute(coordinate, at);
    }
  }

  /// Where axes of the source share out one index, as after `flatten`, solves for that index.
  std::optional<Value> through_merged_axes(size_t first) const {
    Size flat = coordinates_[first];
    Size position = axes_of(source_)[first];
    Size extent = source_[first];
    for (size_t last = first + 1; last < source_.size(); ++last) {
      flat = recombine(flat * source_[last] + coordinates_[last]);
      position = position * source_[last] + axes_of(source_)[last];
      extent = extent * source_[last];
      if (!as_affine(flat)) {
        continue;
      }
      const auto merged = [&](std::vector<Size> all, const Size& one) {
        all.erase(all.begin() + static_cast<int>(first), all.begin() + static_cast<int>(last));
        all[first] = one;
        return all;
      };
      const Shape shape = merged(source_, extent);
      const Share share = unindex(gradient_, shape, merged(coordinates_, flat), guards_);
      return reindex(total({share}, shape, guards_), source_, merged(axes_of(source_), position));
    }
    return std::nullopt;
  }

  /// Rids a coordinate of a division, by splitting or turning an axis of the gradient.
  bool undo_division(size_t source_axis) {
    const Size coordinate = coordinates_[source_axis];  // a copy, since that is about to change
    return coordinate.mentions([&](const Atom& atom) {
      const bool divides =
          atom->kind == Atom::Kind::Quotient || atom->kind == Atom::Kind::Remainder;
      const auto affine = divides ? as_affine(atom->operand) : std::nullopt;
      if (!affine || affine->steps.size() != 1 || affine->steps.begin()->second != 1) {
        return false;
      }
      const int axis = affine->steps.begin()->first;
      return affine->start == 0 ? split(axis, atom->bound) : turn(axis, atom, affine->start);
    });
  }

  /// `i / n` and `i % n` become axes of their own.
  bool split(int axis, const Size& divisor) {
    Shape shape = gradient_.shape();
    if (!guards_.equal(remainder(shape[axis], divisor), 0)) {
      return false;
    }
    shape[axis] = guards_.extent(quotient(shape[axis], divisor));
    shape.push_back(guards_.extent(divisor));
    const std::vector<Size> axes = axes_of(shape);
    for (Size& coordinate : coordinates_) {
      coordinate = rewrite(coordinate, [&](const Atom& atom) -> std::optional<Size> {
        const Atom* inner = atom->operand.atom();
        if (inner == nullptr || (*inner)->kind != Atom::Kind::Variable || (*inner)->id != axis ||
            atom->bound != divisor || atom->kind == Atom::Kind::Minimum) {
          return std::nullopt;
        }
        return Size::variable(atom->kind == Atom::Kind::Quotient ? kOuter : kInner, 0);
      });
    }
    change_axis(axis, shape, axes[axis] * divisor + axes.back());
    for (Size& coordinate : coordinates_) {
      coordinate = substitute(coordinate, {{kOuter, axes[axis]}, {kInner, axes.back()}});
    }
    return true;
  }

  /// `(i + shift) % n` becomes the axis, as for `roll`.
  bool turn(int axis, const Atom& turned, const Size& shift) {
    const Shape shape = gradient_.shape();
    if (turned->kind != Atom::Kind::Remainder || !guards_.equal(turned->bound, shape[axis])) {
      return false;
    }
    const Size own = axes_of(shape)[axis];
    std::vector<Size> others = coordinates_;
    for (Size& coordinate : others) {
      coordinate = rewrite(coordinate, [&](const Atom& atom) {
        return atom == turned ? std::optional(Size::variable(kOuter, 0)) : std::nullopt;
      });
      if (mentions_axis(coordinate, axis)) {
        return false;
      }
    }
    coordinates_ = std::move(others);
    change_axis(axis, shape, remainder(own + remainder(0 - shift, shape[axis]), shape[axis]));
    for (Size& coordinate : coordinates_) {
      coordinate = substitute(coordinate, std::map<int, Size>{{kOuter, own}});
    }
    return true;
  }

  void make_steps_positive(size_t source_axis) {
    const Shape shape = gradient_.shape();
    const Affine affine = as_affine(coordinates_[source_axis]).value();
    for (const auto& [axis, step] : affine.steps) {
      if (guards_.less(step, 0) && uses_of(axis) == 1) {
        change_axis(axis, shape, shape[axis] - 1 - axes_of(shape)[axis]);
      }
    }
  }

  Value by_scatter() const {
    std::vector<ir::Coordinate> places;
    places.reserve(coordinates_.size());
    for (const Size& coordinate : coordinates_) {
      places.emplace_back(index_value(*gradient_.graph, gradient_.shape(), coordinate));
    }
    return scattered(gradient_, source_, places);
  }

  /// The axes of the gradient, outermost first, if they count through a coordinate without a gap.
  std::optional<std::vector<int>> dense_axes(const Affine& affine) const {
    std::vector<int> axes;
    for (const auto& [axis, step] : affine.steps) {
      axes.push_back(axis);
    }
    std::ranges::stable_sort(axes, std::greater<>(),
                             [&](int axis) { return guards_.hint(affine.steps.at(axis)); });
    const std::vector<Size> dense = dense_strides(gradient_.shape(), axes);
    // Steps that are only equal in this call, as a window's may be, are not worth a guard.
    const bool fits = std::ranges::all_of(axes, [&](int axis) {
      return uses_of(axis) == 1 && guards_.resolve(affine.steps.at(axis) - dense[axis]) == 0;
    });
    return fits ? std::optional(axes) : std::nullopt;
  }

  /// Finds the elements of the gradient that each element of the source was read for.
  Share solve() {
    const Shape from = gradient_.shape();
    Shape domain = source_;  // the part that was read, then the axes that are summed over
    std::vector<Size> starts(source_.size());
    std::vector<int> sparse;
    for (int axis = 0; axis < std::ssize(source_); ++axis) {
      const Affine affine = as_affine(coordinates_[axis]).value();
      const auto axes = dense_axes(affine);
      if (!axes) {
        sparse.push_back(axis);
        continue;
      }
      const Size reach = affine.start + product(from, *axes);
      starts[axis] = guards_.less(affine.start, 0) ? 0 : affine.start;
      const Size end = guards_.less(source_[axis], reach) ? source_[axis] : reach;
      if (!guards_.less(starts[axis], end)) {
        return {broadcast(gradient_.like(int64_t{0}), source_)};
      }
      if (guards_.resolve(end - starts[axis] - source_[axis]) != 0) {
        domain[axis] = guards_.extent(end - starts[axis]);
      }
      const std::vector<Size> parts =
          unravel(Size::variable(axis, domain[axis]) + starts[axis] - affine.start, from, *axes);
      for (const int each : *axes) {
        solved_[each] = parts[each];
      }
    }
    for (const int axis : sparse) {
      solve_sparse(axis, domain);
    }

    std::vector<Size> at(from.size());
    for (const auto& [axis, index] : solved_) {
      at[axis] = index;
    }
    Value part = reindex(gradient_, domain, at);
    for (const auto& [low, high] : conditions_) {
      part = where(index_value(*part.graph, domain, low) <= index_value(*part.graph, domain, high),
                   part, 0);
    }
    std::vector<int> summed = ir::natural_order(domain.size());
    summed.erase(summed.begin(), summed.begin() + std::ssize(source_));
    part = reduce(Op::Sum, part, summed);
    at = axes_of(part.shape());
    domain.resize(source_.size());
    return placed(reindex(part, domain, at), starts);
  }

  /// Solves for the longest axis that is still open. The others join the `domain`.
  void solve_sparse(int axis, Shape& domain) {
    const Shape from = gradient_.shape();
    const Affine affine = as_affine(coordinates_[axis]).value();
    int chosen = -1;
    for (const auto& [each, step] : affine.steps) {
      if (!solved_.contains(each) && guards_.less(0, step) &&
          (chosen < 0 || guards_.hint(from[each]) > guards_.hint(from[chosen]))) {
        chosen = each;
      }
    }
    // position == others + step * chosen, with nothing negative on either side.
    Size position = Size::variable(axis, source_[axis]);
    Size others;
    const auto add = [&](const Size& factor, const Size& index) {
      if (guards_.less(factor, 0)) {
        position = position - factor * index;
      } else {
        others = others + factor * index;
      }
    };
    add(affine.start, 1);
    for (const auto& [each, step] : affine.steps) {
      if (each != chosen && !solved_.contains(each)) {
        solved_[each] = Size::variable(static_cast<int>(domain.size()), from[each]);
        domain.push_back(from[each]);
      }
      if (each != chosen) {
        add(step, solved_.at(each));
      }
    }
    require(others, position);
    if (chosen < 0) {
      require(position, others);
      return;
    }
    const Size distance = position - minimum(position, others);
    const Size& step = affine.steps.at(chosen);
    require(remainder(distance, step), 0);
    require(quotient(distance, step), from[chosen] - 1);
    solved_[chosen] = minimum(quotient(distance, step), from[chosen] - 1);
  }

  void require(const Size& low, const Size& high) {
    if (!is_nonnegative(high - low)) {
      conditions_.emplace_back(low, high);
    }
  }

  /// Pads all axes of `part` that are cut short but the outermost, which others may share.
  Share placed(Value part, const std::vector<Size>& starts) const {
    Share share{part};
    for (int axis = static_cast<int>(source_.size()) - 1; axis >= 0; --axis) {
      if (part.shape()[axis] == source_[axis]) {
        continue;
      }
      if (share.axis >= 0) {
        Shape wider = share.value.shape();
        wider[share.axis] = source_[share.axis];
        share.value = total({share}, wider, guards_);
      }
      share = {share.value, axis, starts[axis]};
    }
    return share;
  }

  /// Variables that no axis has.
  static constexpr int kOuter = 1000;
  static constexpr int kInner = 1001;

  Value gradient_;
  Shape source_;
  std::vector<Size> coordinates_;
  Guards& guards_;
  std::map<int, Size> solved_;                     ///< for each axis of the gradient
  std::vector<std::pair<Size, Size>> conditions_;  ///< that the first is at most the second
};

}  // namespace

Share unindex(Value gradient, const Shape& source, std::vector<Size> coordinates, Guards& guards,
              bool overruns) {
  return Transposition(gradient, source, std::move(coordinates), guards).run(overruns);
}

}  // namespace jitfuse::autodiff
