// Reading and writing at coordinates that come from data.
#pragma once

#include <variant>

#include "ir/builder.h"

namespace jitfuse::ir {

/// Where along one axis each element is: in terms of the element's own axes, or as int64 data of
/// their shape. Data that is out of range is an error on the device.
using Coordinate = std::variant<Size, Value>;

/// Only axes below this can have data for coordinates.
constexpr size_t kMostIndexedAxes = 31;

/// `x` at one coordinate for each of its axes, of which at least one is data.
Value gather(Value x, const std::vector<Coordinate>& coordinates);

/// As `torch.gather`, where `index` is an int64 of `x`'s shape except along `axis`.
Value gather(Value x, int axis, Value index);

/// `base` after `put`, which is Op::Put or one of its kin, has taken each element of `source` to
/// its coordinates. Elements that meet in one place arrive in no particular order.
Value scatter(Op put, Value base, const std::vector<Coordinate>& coordinates, Value source);

}  // namespace jitfuse::ir
