// Views that show a part of a tensor, and copies with such a part replaced.

#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// `length` elements along `axis` from `start` on, or without a length just one, and no such axis.
TensorRef part(Call& call, int axis, const Size& start, const std::optional<Size>& length,
               int64_t step = 1) {
  const TensorRef& source = call.tensor(0);
  Shape sizes = source->sizes;
  std::vector<Size> strides = source->strides;
  if (length) {
    sizes[axis] = *length;
    strides[axis] = strides[axis] * step;
  } else {
    sizes.erase(sizes.begin() + axis);
    strides.erase(strides.begin() + axis);
  }
  const Size first = call.guards().resolve(start);
  return call.view(source, sizes, strides, first * source->strides[axis],
                   [&](std::vector<Size> at) {
                     if (!length) {
                       at.insert(at.begin() + axis, 0);
                     }
                     at[axis] = first + step * at[axis];
                     return at;
                   });
}

Size from_start(const Size& index, const Size& extent, Guards& guards) {
  return guards.less(index, 0) ? index + extent : index;
}

/// A bound of a slice, by Python's rules.
Size clamp_bound(const Size& given, const Size& least, const Size& extent, Guards& guards) {
  const Size bound = from_start(given, extent, guards);
  if (guards.less(bound, least)) {
    return least;
  }
  return guards.less(extent, bound) ? extent : bound;
}

TensorRef slice(Call& call, int axis, const Size& from, const Size& to, int64_t step) {
  const Size& extent = call.tensor(0)->sizes[axis];
  const Size start = clamp_bound(from, 0, extent, call.guards());
  const Size end = clamp_bound(to, start, extent, call.guards());
  return part(call, axis, start, ceil_quotient(call.guards().resolve(end - start), step), step);
}

Traced narrow(Call& call) {
  const int axis = call.axis(1, call.tensor(0)->rank());
  const Size& extent = call.tensor(0)->sizes[axis];
  const Size start = from_start(call.size(2), extent, call.guards());
  call.guards().less(start, 0);
  call.guards().less(extent, start + call.size(3));
  return part(call, axis, start, call.size(3));
}

/// The position along `axis` that argument `at` gives, guarded to be in range.
Size checked_position(Call& call, int axis, size_t at) {
  const Size& extent = call.tensor(0)->sizes[axis];
  Size index = from_start(call.size(at), extent, call.guards());
  call.guards().less(index, 0);
  call.guards().less(index, extent);
  return index;
}

Traced select(Call& call) {
  const int axis = call.axis(1, call.tensor(0)->rank());
  return part(call, axis, checked_position(call, axis, 2), std::nullopt);
}

Traced unbind(Call& call) {
  const int axis = call.axis(1, call.tensor(0)->rank());
  std::vector<TensorRef> parts(call.guards().pin(call.tensor(0)->sizes[axis]));
  for (size_t at = 0; at < parts.size(); ++at) {
    parts[at] = part(call, axis, static_cast<int64_t>(at), std::nullopt);
  }
  return list_of(parts);
}

Traced pieces(Call& call, int axis, const Shape& lengths) {
  std::vector<TensorRef> parts;
  Size start;
  for (const Size& length : lengths) {
    parts.push_back(part(call, axis, start, length));
    start = start + length;
  }
  call.guards().require_equal(start, call.tensor(0)->sizes[axis]);
  return list_of(parts);
}

/// As many pieces as ATen made, all of `length` but the last.
Traced equal_pieces(Call& call, int axis, const Size& length) {
  Guards& guards = call.guards();
  Shape lengths(call.results(), guards.extent(length));
  const Size last = call.tensor(0)->sizes[axis] - length * std::ssize(lengths) + length;
  if (guards.less(last, length)) {
    lengths.back() = last;
  }
  return pieces(call, axis, lengths);
}

Traced chunk(Call& call) {
  const int axis = call.axis(2, call.tensor(0)->rank());
  const Size extent = call.guards().resolve(call.tensor(0)->sizes[axis]);
  const int64_t count = call.integer(1);
  const bool even = call.guards().divisible(extent, count);
  return equal_pieces(call, axis, even ? quotient(extent, count) : ceil_quotient(extent, count));
}

Traced tensor_split(Call& call) {
  const int axis = call.axis(2, call.tensor(0)->rank());
  const Size extent = call.guards().resolve(call.tensor(0)->sizes[axis]);
  if (std::holds_alternative<Size>(call[1])) {
    const int64_t count = call.integer(1);
    Shape lengths(count, quotient(extent, count));
    std::fill_n(lengths.begin(), call.guards().pin(remainder(extent, count)), lengths[0] + 1);
    return pieces(call, axis, lengths);
  }
  Shape ends = call.sizes(1);
  ends.push_back(extent);
  std::vector<TensorRef> parts;
  for (size_t at = 0; at < ends.size(); ++at) {
    parts.push_back(slice(call, axis, at > 0 ? ends[at - 1] : 0, ends[at], 1));
  }
  return list_of(parts);
}

/// Windows of `size` elements along an axis, which may overlap. They run along a new last axis.
Traced unfold(Call& call) {
  const TensorRef& source = call.tensor(0);
  if (source->rank() == 0) {
    call.integer(1);
    call.integer(3);
    return call.view(source, {call.integer(2)}, {1}, 0,
                     [](const auto& /*at*/) { return std::vector<Size>(); });
  }
  const int axis = call.axis(1, source->rank());
  const int64_t size = call.integer(2);
  const int64_t step = call.integer(3);
  Shape sizes = call.guards().resolve(source->sizes);
  call.guards().less(sizes[axis], size);
  sizes[axis] = quotient(sizes[axis] - size, step) + 1;
  sizes.emplace_back(size);
  std::vector<Size> strides = source->strides;
  strides.push_back(strides[axis]);
  strides[axis] = strides[axis] * step;
  return call.view(source, sizes, strides, 0, [&](std::vector<Size> at) {
    at[axis] = at[axis] * step + at.back();
    at.pop_back();
    return at;
  });
}

/// The first argument, with the second in the place of `count` positions along `axis`.
Traced with_part(Call& call, int axis, const Size& start, const Size& count, int64_t step) {
  const Value x = call.elements(0);
  const Value source = cast(call.elements(1), call.dtype());
  Shape sizes = x.shape();
  sizes[axis] = call.guards().extent(count);
  const bool selects = source.shape().size() < sizes.size();
  const std::vector<Size> axes = axes_of(x.shape());
  std::vector<Size> at = axes;
  const Size last = (sizes[axis] - 1) * step;
  const Size position = axes[axis] - minimum(axes[axis], start);
  at[axis] =
      sizes[axis] == 0 || sizes[axis] == 1 ? Size(0) : quotient(minimum(position, last), step);
  if (selects) {
    sizes.erase(sizes.begin() + axis);
    at.erase(at.begin() + axis);
  }
  call.require_shape({1}, sizes);
  if (call.tensor(1)->observed.empty()) {
    return call.fresh(x);
  }
  const auto number = [&](const Size& size) { return argument(call.graph(), size, DType::I64); };
  const Value distance = index_value(call.graph(), x.shape(), axes[axis]) - number(start);
  const Value inside =
      (distance >= 0) & (distance <= number(last)) & eq(fmod(distance, number(step)), 0);
  return call.fresh(where(inside, widen(reindex(source, x.shape(), at)), widen(x)));
}

Traced slice_scatter(Call& call) {
  const int axis = call.axis(2, call.tensor(0)->rank());
  const Size& extent = call.tensor(0)->sizes[axis];
  const Size start = clamp_bound(call.has(3) ? call.size(3) : 0, 0, extent, call.guards());
  const Size end = clamp_bound(call.has(4) ? call.size(4) : extent, start, extent, call.guards());
  const int64_t step = call.integer(5);
  return with_part(call, axis, start, ceil_quotient(call.guards().resolve(end - start), step),
                   step);
}

Traced select_scatter(Call& call) {
  const int axis = call.axis(2, call.tensor(0)->rank());
  return with_part(call, axis, checked_position(call, axis, 3), 1, 1);
}

/// It runs along a new last axis.
Traced diagonal(Call& call, const Size& offset, int first, int second) {
  Guards& guards = call.guards();
  const TensorRef& source = call.tensor(0);
  const bool below = guards.less(offset, 0);
  const std::array<Size, 2> starts{below ? 0 - offset : 0, below ? 0 : offset};
  const Size rows = source->sizes[first] - starts[0];
  const Size columns = source->sizes[second] - starts[1];
  const Size shorter = guards.less(rows, columns) ? rows : columns;
  const bool is_empty = !guards.less(0, shorter);

  std::vector<int> others = ir::natural_order(source->rank());
  std::erase_if(others, [&](int axis) { return axis == first || axis == second; });
  Shape sizes;
  std::vector<Size> strides;
  for (const int axis : others) {
    sizes.push_back(source->sizes[axis]);
    strides.push_back(source->strides[axis]);
  }
  sizes.push_back(is_empty ? 0 : shorter);
  strides.push_back(source->strides[first] + source->strides[second]);
  const Size skip =
      is_empty ? 0 : starts[0] * source->strides[first] + starts[1] * source->strides[second];
  const auto absorb = [=](Value old, Value x) {
    const Shape shape = old.shape();
    const std::vector<Size> axes = axes_of(shape);
    std::vector<Size> at;
    for (const int axis : others) {
      at.push_back(axes[axis]);
    }
    at.push_back(minimum(axes[first] - minimum(axes[first], starts[0]), x.shape().back() - 1));
    const Value above =
        index_value(*x.graph, shape, axes[second]) - index_value(*x.graph, shape, axes[first]);
    const Value on_diagonal = eq(above, argument(*x.graph, offset, DType::I64));
    return ir::narrow(where(on_diagonal, widen(reindex(x, shape, at)), widen(old)), x.dtype());
  };
  const auto locate = [&](const std::vector<Size>& at) {
    std::vector<Size> coordinates(source->rank());
    for (size_t kept = 0; kept < others.size(); ++kept) {
      coordinates[others[kept]] = at[kept];
    }
    coordinates[first] = at.back() + starts[0];
    coordinates[second] = at.back() + starts[1];
    return coordinates;
  };
  return call.view(source, sizes, strides, skip, locate, absorb);
}

}  // namespace

void define_slices(Table& table) {
  table.view("diagonal linalg_diagonal", [](Call& call) {
    const int rank = call.tensor(0)->rank();
    return diagonal(call, call.size(1), call.axis(2, rank), call.axis(3, rank));
  });
  table.view("slice.Tensor", [](Call& call) {
    const int axis = call.axis(1, call.tensor(0)->rank());
    return slice(call, axis, call.has(2) ? call.size(2) : 0,
                 call.has(3) ? call.size(3) : call.tensor(0)->sizes[axis], call.integer(4));
  });
  table.define("slice_scatter", slice_scatter);
  table.define("select_scatter", select_scatter);
  table.complex("slice_scatter select_scatter");
  table.view("narrow", narrow);
  table.view("select.int", select);
  table.view("unbind.int", unbind);
  table.view("unfold", unfold);
  table.view("chunk", chunk);
  table.view("split.Tensor", [](Call& call) {
    return equal_pieces(call, call.axis(2, call.tensor(0)->rank()), call.size(1));
  });
  table.view("split split.sizes split_with_sizes", [](Call& call) {
    return pieces(call, call.axis(2, call.tensor(0)->rank()), call.sizes(1));
  });
  table.view("tensor_split.sections tensor_split.indices", tensor_split);
}

}  // namespace jitfuse::aten
