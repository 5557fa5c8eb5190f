// A border around a tensor: constant, replicated, reflected or circular. A negative one crops.

#include <algorithm>

#include "aten/border.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// A width that may be another in each call, but keeps its sign.
struct Width {
  Size size;
  bool adds = false;  ///< it may be positive, and is not negative

  Width(const Size& given, Guards& guards)
      : size(given), adds(given != 0 && !guards.less(given, 0)) {}
  Size cropped() const { return adds ? 0 : size; }
  Size added() const { return !adds ? 0 : size.constant() ? size : Size::opaque(size, 0); }
};

struct Margin {
  int axis = 0;
  Width before;
  Width after;
  Size extent;  ///< of the input
  Size place;   ///< the result's coordinate

  /// How much of the input is not cropped.
  Size kept() const { return extent + before.cropped() + after.cropped(); }
  bool is_narrower_than(const Size& limit, Guards& guards) const {
    return guards.less(before.size, limit) && guards.less(after.size, limit);
  }
};

struct Padding {
  Value x;
  Shape shape;
  std::vector<Margin> margins;
};

/// The widths come in pairs, from the last axis backwards.
Padding padding_of(Call& call) {
  const Shape widths = call.sizes(1);
  Padding padding{call.elements(0)};
  padding.shape = padding.x.shape();
  for (size_t pair = 0; pair < widths.size() / 2; ++pair) {
    const int axis = static_cast<int>(padding.shape.size() - 1 - pair);
    Margin margin{axis,
                  {widths[2 * pair], call.guards()},
                  {widths[2 * pair + 1], call.guards()},
                  padding.shape[axis]};
    padding.shape[axis] =
        call.guards().extent(margin.extent + margin.before.size + margin.after.size);
    margin.place = axes_of(padding.shape)[axis];
    padding.margins.push_back(margin);
  }
  return padding;
}

BorderedRead bordered(const Padding& padding) {
  BorderedRead read(padding.x, padding.shape);
  for (const Margin& margin : padding.margins) {
    read.place(margin.axis, margin.place - margin.before.cropped(), margin.before.added(),
               margin.after.adds);
  }
  return read;
}

Traced pad_constant(Call& call, size_t fill_at) {
  const Padding padding = padding_of(call);
  const Value fill = call.has(fill_at) ? call.checked(fill_at) : widen(padding.x).like(int64_t{0});
  Size added;
  for (const Margin& margin : padding.margins) {
    call.guards().less(margin.kept(), 0);
    for (const Width& width : {margin.before, margin.after}) {
      added = added + (width.adds ? width.size : 0);
    }
  }
  if (!std::ranges::is_sorted(call.tensor(0)->observed.order())) {
    call.guards().less(0, added);  // if nothing is added, ATen keeps the order of the axes
  }
  if (call.tensor(0)->observed.empty()) {
    return call.fresh(broadcast(fill, padding.shape));
  }
  return call.fresh(bordered(padding).filled(fill));
}

Traced replicate(Call& call) { return call.fresh(bordered(padding_of(call)).nearest()); }

Traced reflect(Call& call) {
  const auto [x, shape, margins] = padding_of(call);
  std::vector<Size> at = axes_of(shape);
  for (const Margin& margin : margins) {
    margin.is_narrower_than(margin.extent, call.guards());
    Size& index = at[margin.axis];
    const Size before = margin.before.added();
    index = margin.before.adds ? index + before - 2 * minimum(index, before)
                               : index - margin.before.size;
    if (margin.after.adds) {
      index = 2 * minimum(index, margin.extent - 1) - index;
    }
  }
  return call.fresh(reindex(x, shape, at));
}

/// What is cropped does not come round again.
Traced wrap_around(Call& call) {
  call.integers(1);  // the gradient of a remainder needs them
  const auto [x, shape, margins] = padding_of(call);
  std::vector<Size> at = axes_of(shape);
  for (const Margin& margin : margins) {
    supported_if(call.guards().less(0, margin.kept()) &&
                     margin.is_narrower_than(margin.kept() + 1, call.guards()),
                 "the padding is wider than what is kept");
    const Size period = call.guards().extent(margin.kept());
    const Size turned =
        margin.before.adds ? margin.place + period - margin.before.size : margin.place;
    at[margin.axis] = remainder(turned, period) - margin.before.cropped();
  }
  return call.fresh(reindex(x, shape, at));
}

Traced pad(Call& call) {
  const std::string& mode = call.text(2);
  if (mode == "constant") {
    return pad_constant(call, 3);
  }
  if (call.has(3)) {
    call.real(3);  // the other modes refuse any value but 0
  }
  if (mode == "circular") {
    return wrap_around(call);
  }
  return mode == "reflect" ? reflect(call) : replicate(call);
}

}  // namespace

void define_padding(Table& table) {
  table.define("pad", pad);
  table.define("constant_pad_nd", [](Call& call) { return pad_constant(call, 2); });
  table.define("replication_pad1d replication_pad2d replication_pad3d", replicate);
  table.define("reflection_pad1d reflection_pad2d reflection_pad3d", reflect);
  table.define("_pad_circular", wrap_around);
  table.remembers(
      "pad replication_pad1d replication_pad2d replication_pad3d reflection_pad1d "
      "reflection_pad2d reflection_pad3d");
}

}  // namespace jitfuse::aten
