// The windows of signal processing.

#include <numbers>

#include "aten/statistics.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// `shape` takes each element's place from 0 to 1. The overloads have `periodic`, or lack it.
Traced window(Call& call, bool periodic, const std::function<Value(Value)>& shape) {
  supported_if(is_floating(call.dtype()), "the dtype is not floating");
  const Size length = call.guards().extent(call.size(0));
  const Value one = constant(call.graph(), 1.0, compute_type(call.dtype()));
  if (length == 0 || length == 1) {
    return call.fresh(broadcast(one, {length}));
  }
  const Value place =
      cast(index_value(call.graph(), {length}, Size::variable(0, length)), one.dtype());
  return call.fresh(shape(place / number_like(one, periodic ? length : length - 1)));
}

Value wave(Value place, int turns) { return cos(place * (2 * turns * std::numbers::pi)); }

}  // namespace

void define_windows(Table& table) {
  const std::map<std::string, std::function<Value(Value)>> shapes = {
      {"hann", [](Value t) { return 0.5 - 0.5 * wave(t, 1); }},
      {"hamming", [](Value t) { return 0.54 - 0.46 * wave(t, 1); }},
      {"blackman", [](Value t) { return 0.08 * wave(t, 2) - 0.5 * wave(t, 1) + 0.42; }},
      {"bartlett", [](Value t) { return 1 - abs(2 * t - 1); }}};
  for (const auto& [name, shape] : shapes) {
    table.define(name + "_window", [shape](Call& call) { return window(call, true, shape); });
    table.define(name + "_window.periodic",
                 [shape](Call& call) { return window(call, call.flag(1), shape); });
  }
}

}  // namespace jitfuse::aten
