#include "aten/border.h"

#include "autodiff/unindex.h"
#include "ir/marks.h"
#include "ir/simplify.h"

namespace jitfuse::aten {

BorderedRead::BorderedRead(Value x, Shape shape)
    : x_(x), shape_(std::move(shape)), coordinates_(axes_of(shape_)) {
  coordinates_.resize(x.shape().size());
  wanted_ = coordinates_;
}

void BorderedRead::place(int axis, const Size& coordinate, const Size& before, bool overruns) {
  const auto value_of = [&](const Size& index) { return index_value(*x_.graph, shape_, index); };
  const auto number = [&](const Size& size) { return argument(*x_.graph, size, DType::I64); };
  wanted_[axis] = coordinate - before;
  Size& at = coordinates_[axis];
  const bool has_border = before.constant().value_or(1) > 0;
  at = coordinate - (has_border ? minimum(coordinate, before) : before);
  if (has_border) {
    restrict_to(number(before) <= value_of(coordinate));
  }
  if (overruns) {
    const Size extent = x_.shape()[axis];
    at = minimum(at, extent - 1);
    restrict_to(value_of(coordinate) < number(extent + before));
  }
}

Value BorderedRead::filled(ir::Operand fill) const {
  if (!inside_) {
    return widen(nearest());
  }
  // The border's own gradient is dropped by `nearest_inside`, so no mask is needed for it.
  const Value read = widen(nearest_inside());
  return with_gradient(where(*inside_, read, fill), {read},
                       [](const ir::Pullback& p) { return ir::Gradients{p.gradient}; });
}

Value BorderedRead::nearest_inside() const {
  return with_gradient(
      nearest(), {x_}, [wanted = wanted_, overruns = inside_.has_value()](const ir::Pullback& p) {
        const Shape shape = p.inputs[0].shape();
        std::vector<Size> at = p.guards.resolve(wanted);
        const autodiff::Share share =
            autodiff::unindex(p.gradient, shape, std::move(at), p.guards, overruns);
        return ir::Gradients{autodiff::total({share}, shape, p.guards)};
      });
}

void BorderedRead::restrict_to(Value condition) {
  inside_ = inside_ ? *inside_ & condition : condition;
}

}  // namespace jitfuse::aten
