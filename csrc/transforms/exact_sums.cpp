#include "transforms/exact_sums.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"
#include "ir/simplify.h"
#include "support/error.h"

namespace jitfuse::transforms {
namespace {

// Exponents that no finite number has.
constexpr int kUntouched = -4096;
constexpr int kOfZero = -2048;
constexpr int kOfInfinity = 2048;
constexpr int kOfNan = 4096;
constexpr double kLimb = 0x1p32;

class IntegerSum {
 public:
  IntegerSum(Value base, ir::Node put) : graph_(*base.graph), base_(base), put_(std::move(put)) {}

  Value run() const {
    const Value x{&graph_, put_.operands[0]};
    const Value exponent =
        where(is_nan(x), kOfNan, max(min(apply(Op::Logb, {x}), kOfInfinity), kOfZero));
    const Value tops = scattered(Op::PutAmax, kUntouched, cast(exponent, DType::I32));
    const Value top = cast(at_places(tops), x.dtype());
    const Value scaled = where(top < kOfInfinity, apply(Op::Ldexp, {x, 31 - top}), 0);
    // Beside an infinity, the two halves of the integer count those of each sign.
    const Value infinities = where(eq(x, HUGE_VAL), 1, where(eq(x, -HUGE_VAL), x.like(kLimb), 0));
    const Value sums = scattered(Op::PutSum, 0, cast(round(scaled) + infinities, DType::I64));

    Value total = cast(sums, x.dtype());
    if (x.dtype() == DType::F64) {
      const Value rest = cast(round((scaled - round(scaled)) * kLimb), DType::I64);
      total = total + cast(scattered(Op::PutSum, 0, rest), x.dtype()) * (1 / kLimb);
    }
    total = apply(Op::Ldexp, {total, cast(tops - 31, x.dtype())});
    const Value infinity = x.like(HUGE_VAL);
    const Value special = where(ne(sums & sums.like(int64_t{UINT32_MAX}), 0), infinity, 0) -
                          where(ne(apply(Op::Shr, {sums, 32}), 0), infinity, 0);
    total = where(tops < kOfInfinity, total, where(tops < kOfNan, special, NAN));
    return where(eq(tops, kUntouched), base_, base_ + total);
  }

 private:
  Value scattered(Op op, int64_t first, Value terms) const {
    ir::Node put = like_put(op, terms);
    const Value start = broadcast(terms.like(first), base_.shape());
    return {&graph_, graph_.add({.op = Op::Scatter,
                                 .dtype = terms.dtype(),
                                 .shape = base_.shape(),
                                 .operands = {start.id, graph_.add(std::move(put))}})};
  }

  Value at_places(Value table) const { return {&graph_, graph_.add(like_put(Op::Gather, table))}; }

  ir::Node like_put(Op op, Value first) const {
    ir::Node node = put_;
    node.op = op;
    node.dtype = first.dtype();
    node.operands[0] = first.id;
    return node;
  }

  ir::Graph& graph_;
  Value base_;
  ir::Node put_;
};

}  // namespace

ir::Program sum_as_integers(const ir::Program& program, Guards& guards) {
  constexpr int64_t kMostTerms = int64_t{1} << 31;  // of 32 bits each
  return transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    if (node.op != Op::Scatter || graph[node.operands[1]].op != Op::PutSum ||
        !is_floating(node.dtype)) {
      return graph.add(std::move(node));
    }
    const ir::Node put = graph[node.operands[1]];
    Size terms = product(put.shape);
    for (const Size& axis : axes_of(put.shape)) {
      if (axis.atom() != nullptr && std::ranges::count(put.indices, axis) > 0) {
        terms = quotient(terms, (*axis.atom())->bound);
      }
    }
    ensure(guards.less(terms, kMostTerms), "too many terms could meet in a deterministic sum");
    graph.set_origin(origin_of(node));
    return IntegerSum({&graph, node.operands[0]}, put).run().id;
  });
}

}  // namespace jitfuse::transforms
