// Views that show all of a tensor's elements: reordered, repeated, or in another shape.

#include <algorithm>

#include "aten/layout.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

constexpr int kNew = -1;

/// A view whose axis k is axis `from[k]` of `source`, or is new. An axis that is new or has size 1
/// repeats up to `sizes[k]`. Axes that are left out have size 1.
TensorRef rearrange(Call& call, const TensorRef& source, const std::vector<int>& from,
                    Shape sizes = {}) {
  const bool repeats = !sizes.empty();
  sizes.resize(from.size());
  std::vector<Size> strides(from.size());
  for (int axis = static_cast<int>(from.size()) - 1; axis >= 0; --axis) {
    const Size own = from[axis] == kNew ? 1 : source->sizes[from[axis]];
    if (!repeats) {
      sizes[axis] = own;
    } else if (own != 1) {
      call.guards().require_equal(sizes[axis], own);
    }
    if (call.guards().hint(sizes[axis]) != call.guards().hint(own)) {
      continue;
    }
    if (from[axis] != kNew) {
      strides[axis] = source->strides[from[axis]];
    } else {
      strides[axis] = axis + 1 < std::ssize(from) ? strides[axis + 1] * sizes[axis + 1] : 1;
    }
  }
  return call.view(source, sizes, strides, 0, [&](const std::vector<Size>& axes) {
    std::vector<Size> coordinates(source->rank());
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (from[axis] != kNew && source->sizes[from[axis]] != 1) {
        coordinates[from[axis]] = axes[axis];
      }
    }
    return coordinates;
  });
}

Traced transpose(Call& call, const Size& first, const Size& second) {
  const int rank = call.tensor(0)->rank();
  std::vector<int> from = ir::natural_order(rank);
  const int a = call.axis(first, rank);
  const int b = call.axis(second, rank);
  if (rank > 1) {
    std::swap(from[a], from[b]);
  }
  return rearrange(call, call.tensor(0), from);
}

Traced move_axes(Call& call) {
  const int rank = call.tensor(0)->rank();
  const std::vector<int> sources = call.axes(1, rank);
  const std::vector<int> targets = call.axes(2, rank);
  std::vector<int> from(rank, kNew);
  std::vector<int> rest = ir::natural_order(rank);
  for (size_t i = 0; i < sources.size(); ++i) {
    from[targets[i]] = sources[i];
    std::erase(rest, sources[i]);
  }
  auto next = rest.begin();
  for (int& axis : from) {
    axis = axis == kNew ? *next++ : axis;
  }
  return rearrange(call, call.tensor(0), from);
}

Traced squeeze(Call& call) {
  const TensorRef& source = call.tensor(0);
  std::vector<int> from = ir::natural_order(source->rank());
  for (const int axis : call.has(1) ? call.axes(1, source->rank()) : std::vector(from)) {
    if (source->sizes[axis] == 1) {
      std::erase(from, axis);
    }
  }
  return rearrange(call, source, from);
}

Traced unsqueeze(Call& call) {
  std::vector<int> from = ir::natural_order(call.tensor(0)->rank());
  from.insert(from.begin() + call.axis(1, call.tensor(0)->rank() + 1), kNew);
  return rearrange(call, call.tensor(0), from);
}

TensorRef expand(Call& call, const TensorRef& source, Shape sizes) {
  std::vector<int> from = ir::natural_order(source->rank());
  from.insert(from.begin(), sizes.size() - from.size(), kNew);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (call.guards().equal(sizes[axis], -1)) {
      supported_if(from[axis] != kNew, "a new axis has the size -1");
      sizes[axis] = source->sizes[from[axis]];
    }
  }
  return rearrange(call, source, from, sizes);
}

Traced broadcast_tensors(Call& call) {
  std::vector<TensorRef> tensors = call.tensors(0);
  for (TensorRef& tensor : tensors) {
    tensor = expand(call, tensor, call.shape());
  }
  return list_of(tensors);
}

Traced meshgrid(Call& call) {
  std::vector<TensorRef> tensors = call.tensors(0);
  std::vector<int> places = ir::natural_order(tensors.size());
  if (call.has(1) && call.text(1) == "xy" && tensors.size() > 1) {
    std::swap(places[0], places[1]);
  }
  Shape sizes;
  for (const int place : places) {
    sizes.push_back(product(tensors[place]->sizes));
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    std::vector<int> from(tensors.size(), kNew);
    from[places[i]] = tensors[i]->rank() == 1 ? 0 : kNew;
    tensors[i] = rearrange(call, tensors[i], from, sizes);
  }
  return list_of(tensors);
}

/// `sizes` with -1 worked out, and with as many elements as `total`.
Shape complete(Shape sizes, const Size& total, Guards& guards) {
  Size* open = nullptr;
  Size known = 1;
  for (Size& size : sizes) {
    if (guards.hint(size) == -1) {
      guards.pin(size);
      open = &size;
    } else {
      size = guards.extent(size);
      known = known * size;
    }
  }
  if (open != nullptr) {
    *open = guards.extent(quotient(guards.resolve(total), guards.resolve(known)));
  }
  guards.require_equal(product(sizes), total);
  return guards.resolve(sizes);
}

/// Where a size takes the outer part of an old axis, as in `view(n, groups, -1)`, tells
/// the guards that this axis is a multiple of it.
void note_splits(const Shape& before, const Shape& wanted, Guards& guards) {
  size_t axis = 0;
  int64_t passed = 1;
  int64_t taken = 1;
  for (const Size& size : wanted) {
    for (; axis < before.size() && (passed < taken || before[axis] == 1); ++axis) {
      passed *= guards.hint(before[axis]);
    }
    const int64_t factor = guards.hint(size);
    if (axis < before.size() && passed == taken && factor > 1 &&
        guards.hint(before[axis]) > factor) {
      guards.factor_out(before[axis], size);
    }
    if (taken *= guards.hint(size); taken <= 0) {
      return;
    }
  }
}

/// Axes of the old and of the new shape that hold the same elements. None has size 1.
struct Run {
  std::vector<int> before;
  std::vector<int> after;
};

/// Other sizes could split a run, which makes no difference to a view but may turn a copy into one.
std::vector<Run> find_runs(const Shape& before, const Shape& after, bool copies, Guards& guards) {
  std::vector<Run> runs;
  size_t old_axis = 0;
  size_t new_axis = 0;
  const auto take = [](const Shape& shape, size_t& axis, std::vector<int>& axes, Size& elements) {
    while (shape[axis] == 1) {
      ++axis;
    }
    elements = elements * shape[axis];
    axes.push_back(static_cast<int>(axis++));
  };
  for (int64_t left = guards.hint(product(before)); left > 1;) {
    Run& run = runs.emplace_back();
    Size old_elements = 1;
    Size new_elements = 1;
    do {
      if (copies && old_elements != new_elements) {
        guard_order(old_elements, new_elements, guards);
      }
      if (guards.hint(old_elements) <= guards.hint(new_elements)) {
        take(before, old_axis, run.before, old_elements);
      } else {
        take(after, new_axis, run.after, new_elements);
      }
    } while (guards.hint(old_elements) != guards.hint(new_elements));
    guards.require_equal(old_elements, new_elements);
    left /= guards.hint(old_elements);
  }
  return runs;
}

/// Where in the shape `before` the element at `coordinates` of the shape `after` is.
std::vector<Size> translate(const std::vector<Size>& coordinates, const Shape& after,
                            const Shape& before, const std::vector<Run>& runs) {
  std::vector<Size> found(before.size());
  for (const Run& run : runs) {
    const auto part =
        unravel(dot(coordinates, dense_strides(after, run.after)), before, run.before);
    for (const int axis : run.before) {
      found[axis] = part[axis];
    }
  }
  return found;
}

/// Whether this is a view or a copy depends on the strides, and shows in ATen's result.
Traced reshape(Call& call, const Shape& wanted) {
  Guards& guards = call.guards();
  const TensorRef& source = call.tensor(0);
  guard_layout(*source, guards);
  note_splits(source->sizes, wanted, guards);
  Shape after = complete(wanted, product(source->sizes), guards);
  const std::vector<Run> runs = find_runs(source->sizes, after, !call.returns_view(source), guards);
  const Shape before = guards.resolve(source->sizes);
  after = guards.resolve(after);
  const auto locate = [&](const std::vector<Size>& axes) {
    return translate(axes, after, before, runs);
  };
  if (!call.returns_view(source)) {
    return call.fresh(reindex(call.elements(*source), after, locate(axes_of(after))), after);
  }
  std::vector<Size> strides(after.size());
  for (const Run& run : runs) {
    const std::vector<Size> dense = dense_strides(after, run.after);
    for (const int axis : run.after) {
      strides[axis] = dense[axis] * source->strides[run.before.back()];
    }
  }
  Size inner = source->rank() > 0 ? source->strides.back() : 1;
  for (size_t axis = after.size(); axis-- > 0;) {
    strides[axis] = after[axis] == 1 ? inner : strides[axis];
    inner = strides[axis] * after[axis];
  }
  const auto absorb = [before, after, runs](Value /*old*/, Value x) {
    std::vector<Run> back = runs;
    for (Run& run : back) {
      std::swap(run.before, run.after);
    }
    return reindex(x, before, translate(axes_of(before), before, after, back));
  };
  return call.view(source, after, strides, 0, locate, absorb);
}

/// Puts `middle` in the place of the axes from `first` to `last`.
Traced replace_axes(Call& call, int first, int last, const Shape& middle) {
  Shape sizes = call.tensor(0)->sizes;
  const auto gap = sizes.erase(sizes.begin() + first, sizes.begin() + last + 1);
  sizes.insert(gap, middle.begin(), middle.end());
  return reshape(call, sizes);
}

Traced flatten(Call& call) {
  const Tensor& source = *call.tensor(0);
  const int first = call.axis(1, source.rank());
  const int last = call.axis(2, source.rank());
  if (source.rank() == 0) {
    return reshape(call, {1});
  }
  return replace_axes(call, first, last,
                      {product(std::span(source.sizes).subspan(first, last - first + 1))});
}

Traced unflatten(Call& call) {
  const int axis = call.axis(1, call.tensor(0)->rank());
  return replace_axes(call, axis, axis,
                      complete(call.sizes(2), call.tensor(0)->sizes[axis], call.guards()));
}

}  // namespace

void define_views(Table& table) {
  table.view("permute", [](Call& call) {
    return rearrange(call, call.tensor(0), call.axes(1, call.tensor(0)->rank()));
  });
  table.view("transpose.int",
             [](Call& call) { return transpose(call, call.size(1), call.size(2)); });
  table.view("t mT mT.a", [](Call& call) { return transpose(call, -2, -1); });
  table.view("numpy_T numpy_T.a", [](Call& call) {
    std::vector<int> from = ir::natural_order(call.tensor(0)->rank());
    std::ranges::reverse(from);
    return rearrange(call, call.tensor(0), from);
  });
  table.view("movedim.int movedim.intlist", move_axes);
  table.view("squeeze squeeze.dim squeeze.dims", squeeze);
  table.view("unsqueeze", unsqueeze);
  table.view("expand broadcast_to",
             [](Call& call) { return expand(call, call.tensor(0), call.sizes(1)); });
  table.view("expand_as",
             [](Call& call) { return expand(call, call.tensor(0), call.tensor(1)->sizes); });
  table.view("broadcast_tensors", broadcast_tensors);
  table.view("meshgrid meshgrid.indexing", meshgrid);
  table.view("detach", [](Call& call) { return call.detached(call.tensor(0)); });

  const auto to_sizes = [](Call& call) { return reshape(call, call.sizes(1)); };
  const auto to_other = [](Call& call) { return reshape(call, call.tensor(1)->sizes); };
  table.view("view", to_sizes);
  table.view("view_as", to_other);
  table.view("alias", [](Call& call) {
    return rearrange(call, call.tensor(0), ir::natural_order(call.tensor(0)->rank()));
  });
  table.view("unflatten.int", unflatten);
  table.define("reshape", to_sizes);
  table.define("reshape_as", to_other);
  table.define("flatten.using_ints", flatten);
  table.complex("reshape reshape_as flatten.using_ints");
}

}  // namespace jitfuse::aten
