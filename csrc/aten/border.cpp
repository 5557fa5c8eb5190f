#include "aten/border.h"

#include "ir/simplify.h"

namespace jitfuse::aten {

using ir::Size;
using ir::Value;

BorderedRead::BorderedRead(Value x, ir::Shape shape)
    : x_(x), shape_(std::move(shape)), coordinates_(axes_of(shape_)) {
  coordinates_.resize(x.shape().size());
}

void BorderedRead::place(int axis, const Size& coordinate, int64_t before, bool overruns) {
  const auto value_of = [&](const Size& index) { return index_value(*x_.graph, shape_, index); };
  const auto number = [&](const Size& size) { return argument(*x_.graph, size, ir::DType::I64); };
  Size& at = coordinates_[axis];
  at = coordinate - (before > 0 ? minimum(coordinate, before) : before);
  if (before > 0) {
    restrict_to(number(before) <= value_of(coordinate));
  }
  if (overruns) {
    const Size extent = x_.shape()[axis];
    at = minimum(at, extent - 1);
    restrict_to(value_of(coordinate) < number(extent + before));
  }
}

Value BorderedRead::filled(ir::Operand fill) const {
  return inside_ ? where(*inside_, widen(nearest()), fill) : widen(nearest());
}

void BorderedRead::restrict_to(Value condition) {
  inside_ = inside_ ? *inside_ & condition : condition;
}

}  // namespace jitfuse::aten
