// Sliding windows over the last axes. A pool reads [..., in...] as [..., out..., window...] and
// reduces the window's axes.

#include <utility>

#include "aten/border.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// How a window moves along one axis.
struct Slide {
  int axis = 0;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  bool overruns = false;
  Size extent;
  Size stops;

  void place(BorderedRead& read, const Size& stop, const Size& within) const {
    read.place(axis, stop * stride + within * dilation, padding, overruns);
  }
};

/// Where an operator has these arguments, if it does.
struct SlideArguments {
  size_t stride = 2;
  size_t padding = 3;
  size_t dilation = SIZE_MAX;
  size_t ceil_mode = SIZE_MAX;
};

std::vector<Slide> slides_of(Call& call, int dimensions, const SlideArguments& at) {
  Guards& guards = call.guards();
  const bool rounds_up = call.has(at.ceil_mode) && call.flag(at.ceil_mode);
  std::vector<Slide> slides(dimensions);
  for (int k = 0; k < dimensions; ++k) {
    const auto setting = [&](size_t argument, int64_t otherwise) {
      const auto values = call.has(argument) ? call.integers(argument) : std::vector<int64_t>();
      return values.empty() ? otherwise : values[values.size() == 1 ? 0 : k];
    };
    Slide& slide = slides[k];
    slide.axis = call.tensor(0)->rank() - dimensions + k;
    slide.size = setting(1, 1);
    slide.stride = setting(at.stride, slide.size);
    slide.padding = setting(at.padding, 0);
    slide.dilation = setting(at.dilation, 1);
    slide.overruns = slide.padding > 0 || rounds_up;
    slide.extent = guards.resolve(call.tensor(0)->sizes[slide.axis]);
    const Size room = slide.extent + 2 * slide.padding - slide.dilation * (slide.size - 1) - 1;
    const Size last = rounds_up ? ceil_quotient(room, slide.stride) : quotient(room, slide.stride);
    // Rounding up never adds a window that starts past the input.
    const bool counts =
        !rounds_up || guards.less(last * slide.stride, slide.extent + slide.padding);
    slide.stops = guards.extent(counts ? last + 1 : last);
  }
  supported_if(!call.tensor(0)->observed.empty() || call.observed().empty(), "the input is empty");
  return slides;
}

struct Windows {
  BorderedRead read;
  Axes axes;
};

Windows sliding_windows(Call& call, const std::vector<Slide>& slides) {
  const Value x = call.elements(0);
  Shape shape = x.shape();
  Axes axes;
  for (const Slide& slide : slides) {
    shape[slide.axis] = slide.stops;
    axes.push_back(static_cast<int>(shape.size()));
    shape.emplace_back(slide.size);
  }
  const std::vector<Size> at = axes_of(shape);
  BorderedRead read(x, shape);
  for (const Slide& slide : slides) {
    slide.place(read, at[slide.axis], at[slide.axis + slides.size()]);
  }
  return {read, axes};
}

Value lowest_like(Value x) {
  return drop(amax(zeros(*x.graph, {0}, x.dtype()), {0}), {0});  // the greatest of nothing
}

/// `top`, whose gradient goes to the one element of each window of `x` that `wins`. Backward needs
/// only its number within the window.
Value towards_winner(Value top, Value x, Value wins, const Axes& axes) {
  const auto numbers = [axes](Value windows) {
    const Shape shape = windows.shape();
    return cast(index_value(*windows.graph, shape, dot(axes_of(shape), dense_strides(shape, axes))),
                DType::I32);
  };
  const Value winner = amax(where(wins, numbers(x), -1), axes);
  return with_gradient(top, {x, winner}, [numbers](const ir::Pullback& p) {
    const Shape shape = p.inputs[0].shape();
    const Value hit = eq(numbers(p.inputs[0]), broadcast(p.inputs[1], shape));
    return ir::Gradients{where(hit, broadcast(p.gradient, shape), 0)};
  });
}

/// The greatest of each window, and its place in the input's plane if that is asked for. Unless a
/// window `has_gaps`, the element that is nearest to its border lies in it anyway.
Traced greatest(Call& call, const Windows& windows, bool has_gaps = false,
                const std::optional<Value>& is_original = {}) {
  const Value nearest = widen(windows.read.nearest_inside());
  const Value x = has_gaps ? windows.read.filled(lowest_like(nearest)) : nearest;
  const Value top = amax(detach(x), windows.axes);
  if (call.results() == 1 && !is_active(x)) {
    return reduced(call, top, windows.axes);
  }
  const size_t dimensions = windows.axes.size();
  const Shape sizes = call.guards().resolve(call.tensor(0)->sizes);
  const Shape plane(sizes.end() - static_cast<int>(dimensions), sizes.end());
  const Value place = index_value(call.graph(), x.shape(),
                                  dot(std::span(windows.read.coordinates()).last(dimensions),
                                      dense_strides(plane, ir::natural_order(dimensions))));
  // Of equal numbers ATen takes the first, but of NaNs the last.
  const Value last = number_like(place, product(plane) - 1);
  Value turn = where(is_nan(x), last - place, place);
  turn = has_gaps ? where(*windows.read.inside(), turn, last) : turn;
  const Value found = argmax(x, windows.axes, turn, product(plane), call.guards());
  Value wins = eq(turn, broadcast(found, x.shape()));
  for (const std::optional<Value>& counts : {is_original, windows.read.inside()}) {
    wins = counts ? wins & *counts : wins;
  }
  TensorRef values = reduced(call, towards_winner(top, x, wins, windows.axes), windows.axes);
  if (call.results() == 1) {
    return values;
  }
  return list_of(
      std::vector{values, reduced(call, where(is_nan(top), last - found, found), windows.axes)});
}

Traced max_pool(Call& call, int dimensions) {
  const std::vector<Slide> slides = slides_of(call, dimensions, {.dilation = 4, .ceil_mode = 5});
  bool has_gaps = false;
  for (const Slide& slide : slides) {
    if (slide.dilation > 1 && slide.overruns) {
      has_gaps = true;
      // A window could otherwise step over the whole input, and ATen's index would lie outside it.
      supported_if(call.results() == 1 || !call.guards().less(slide.extent, slide.dilation),
                   "a dilated window could miss the input");
    }
  }
  return greatest(call, sliding_windows(call, slides), has_gaps);
}

/// How many elements of the window at `stop` count towards its average.
Size counted(const Slide& slide, const Size& stop, bool with_padding) {
  if (!slide.overruns) {
    return slide.size;
  }
  const Size start = stop * slide.stride;
  if (with_padding) {
    return minimum(start + slide.size, slide.extent + 2 * slide.padding) - start;
  }
  const Size first = start + slide.padding - minimum(start, slide.padding);
  return minimum(start + slide.size, slide.extent + slide.padding) - first;
}

Traced avg_pool(Call& call, int dimensions) {
  const std::vector<Slide> slides = slides_of(call, dimensions, {.ceil_mode = 4});
  const Windows windows = sliding_windows(call, slides);
  const Value total = sum(windows.read.filled(0), windows.axes);
  const Shape shape = total.shape();
  Size divisor = 1;
  for (const Slide& slide : slides) {
    if (dimensions == 3) {
      call.guards().less(slide.extent, slide.size);  // ATen refuses that, whatever the padding
    }
    const bool is_whole = call.flag(5) && !call.flag(4);
    divisor = divisor *
              (is_whole ? slide.size : counted(slide, axes_of(shape)[slide.axis], call.flag(5)));
  }
  if (call.has(6)) {
    divisor = call.integer(6);
  }
  const Value by = divisor.on_device()
                       ? cast(index_value(call.graph(), shape, divisor), total.dtype())
                       : number_like(total, divisor);
  return reduced(call, total / by, windows.axes);
}

/// Windows that share out the input, so their sizes may differ. Short ones repeat their end.
struct AdaptiveWindows {
  Windows windows;
  std::optional<Value> is_original;
};

AdaptiveWindows adaptive_windows(Call& call) {
  Guards& guards = call.guards();
  supported_if(!call.tensor(0)->observed.empty() || call.observed().empty(), "the input is empty");
  const Shape wanted = call.sizes(1);
  const int rank = call.tensor(0)->rank();
  const int dimensions = static_cast<int>(wanted.size());
  Shape shape = call.tensor(0)->sizes;
  Axes axes;
  std::vector<bool> even;
  for (int axis = rank - dimensions; axis < rank; ++axis) {
    const Size stops = guards.extent(wanted[axes.size()]);
    const Size extent = guards.resolve(std::exchange(shape[axis], stops));
    supported_if(extent != 0, "an axis is empty");
    even.push_back(stops == 0 || guards.equal(remainder(extent, stops), 0));
    axes.push_back(axis + dimensions);
    shape.push_back(stops == 0 ? 1
                               : guards.extent(quotient(extent, stops) + (even.back() ? 0 : 2)));
  }
  shape = guards.resolve(shape);
  const Value x = call.elements(0);
  const std::vector<Size> at = axes_of(shape);
  AdaptiveWindows result{{BorderedRead(x, shape), axes}};
  for (int axis = rank - dimensions; axis < rank; ++axis) {
    const Size& within = at[axis + dimensions];
    if (even[axis + dimensions - rank]) {
      result.windows.read.place(axis, at[axis] * shape[axis + dimensions] + within);
      continue;
    }
    const Size extent = x.shape()[axis];
    supported_if(guards.less(shape[axis] * extent, INT32_MAX),
                 "its indices would need more than 32 bits");
    const Size place = quotient(at[axis] * extent, shape[axis]) + within;
    const Size last = quotient(at[axis] * extent + extent - 1, shape[axis]);
    result.windows.read.place(axis, minimum(place, last));
    const Value fits =
        index_value(call.graph(), shape, place) <= index_value(call.graph(), shape, last);
    result.is_original = result.is_original ? *result.is_original & fits : fits;
  }
  return result;
}

Traced adaptive_avg_pool(Call& call) {
  supported_if(is_floating(call.dtype()), "the dtype is not floating");
  const auto [windows, is_original] = adaptive_windows(call);
  const Value x = widen(windows.read.nearest());
  if (!is_original) {
    return reduced(call, mean(x, windows.axes), windows.axes);
  }
  const Value total = sum(where(*is_original, x, 0), windows.axes);
  return reduced(call, total / sum(cast(*is_original, x.dtype()), windows.axes), windows.axes);
}

Traced adaptive_max_pool(Call& call) {
  const auto [windows, is_original] = adaptive_windows(call);
  return greatest(call, windows, /*has_gaps=*/false, is_original);
}

/// [..., c, h, w] => [..., c * window, stops]
Traced im2col(Call& call) {
  const std::vector<Slide> slides = slides_of(call, 2, {.stride = 4, .padding = 3, .dilation = 2});
  const Slide& down = slides[0];
  const Slide& across = slides[1];
  const int c = down.axis - 1;
  const Value x = call.elements(0);
  const Shape rows{x.shape()[c], down.size, across.size};
  const Shape columns = call.guards().resolve(Shape{down.stops, across.stops});
  Shape shape = x.shape();
  shape.resize(c);
  shape.insert(shape.end(), {product(rows), product(columns)});
  const std::vector<Size> row = unravel(axes_of(shape)[c], rows, ir::natural_order(3));
  const std::vector<Size> column = unravel(axes_of(shape)[c + 1], columns, ir::natural_order(2));
  BorderedRead read(x, shape);
  read.place(c, row[0]);
  down.place(read, column[0], row[1]);
  across.place(read, column[1], row[2]);
  return call.fresh(read.filled(0));
}

}  // namespace

void define_pooling(Table& table) {
  for (const int dimensions : {1, 2, 3}) {
    const std::string pool = "_pool" + std::to_string(dimensions) + "d";
    table.define("max" + pool + " max" + pool + "_with_indices",
                 [=](Call& call) { return max_pool(call, dimensions); });
    table.define("avg" + pool, [=](Call& call) { return avg_pool(call, dimensions); });
    table.define("adaptive_max" + pool, adaptive_max_pool);
    table.define("adaptive_avg" + pool, adaptive_avg_pool);
    for (const char* kind : {"max", "avg", "adaptive_max", "adaptive_avg"}) {
      table.remembers(kind + pool);
    }
    table.remembers("max" + pool + "_with_indices");
  }
  table.define("im2col", im2col);
  table.complex("im2col");
}

}  // namespace jitfuse::aten
