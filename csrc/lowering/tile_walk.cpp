#include "lowering/tile_walk.h"

#include <algorithm>

#include "ir/simplify.h"

namespace jitfuse::kernel {

Side::Run Side::run(const Size& number, int width) const {
  const Size runs = quotient(extent, width);
  const auto [wanted, all] = has_run(number, width);
  const Size at = minimum(wanted, all - 1);
  return matrices == 1 ? Run{0, width * at} : Run{quotient(at, runs), width * remainder(at, runs)};
}

std::pair<Size, Size> Side::has_run(const Size& number, int width) const {
  return {length / width * tile + number, matrices * quotient(extent, width)};
}

Placement place_in_matrix(const Shape& shape, const Size& batch, const Size& row,
                          const Size& column) {
  const int rows = static_cast<int>(shape.size()) - 2;
  return KernelBuilder::place(shape, {ir::natural_order(rows), {rows}, {rows + 1}},
                              {batch, row, column});
}

Turns::Turns(KernelBuilder& builder, int lines, int width, int vector_width, int most_at_once)
    : units_(lines * width / vector_width), threads_(builder.kernel.threads) {
  const int count = std::max(1, units_ / threads_);
  const int at_once = std::min(count, most_at_once);
  unrolled_ = builder.loop(For::Over::Unroll, at_once);
  vector = builder.loop(For::Over::Vector, vector_width);
  Size number = unrolled_.variable();
  if (count > at_once) {
    rounds_ = {builder.kernel.declare("round", Kind::Value, builder.kernel.index_type),
               count / at_once};
    number = number + at_once * Size::variable(rounds_->index, count / at_once);
  }
  unit = threads_ * number + builder.thread;
  line = quotient(unit, width / vector_width);
  within = remainder(unit, width / vector_width);
}

void Turns::finish(Block work, Block& block) {
  unrolled_.body = units_ < threads_ ? Block{If{unit, units_, std::move(work)}} : std::move(work);
  (rounds_ ? rounds_->body : block).emplace_back(std::move(unrolled_));
  if (rounds_) {
    block.emplace_back(std::move(*rounds_));
  }
}

}  // namespace jitfuse::kernel
