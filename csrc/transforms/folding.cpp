#include "transforms/folding.h"

#include <algorithm>
#include <cmath>

#include "transforms/parts.h"

namespace jitfuse::transforms {

bool Folder::is_zero(Id id, ir::Zero kind) const { return graph_[source_of(graph_, id)].has(kind); }

bool Folder::adds_nothing(Id id) const {
  return is_zero(id, ir::Zero::Skipped) || is_zero(id, ir::Zero::Padding);
}

Value Folder::apply(ir::Node node) {
  const Shape shape = node.shape;
  if (std::ranges::all_of(node.operands, [&](Id id) { return graph_[id].shape.empty(); })) {
    node.shape.clear();
  }
  const std::optional<Value> folded = is_floating(node.dtype) ? fold(node) : std::nullopt;
  return broadcast(folded ? *folded : Value{&graph_, graph_.add(std::move(node))}, shape);
}

std::optional<Value> Folder::fold(const ir::Node& node) {
  const auto operand = [&](size_t at) { return Value{&graph_, node.operands[at]}; };
  const auto skipped = [&](size_t at) { return is_zero(node.operands[at], ir::Zero::Skipped); };
  if (node.op == Op::Add) {
    return add(operand(0), operand(1));
  }
  if (node.op == Op::Neg || node.op == Op::Div) {
    return skipped(0) ? std::optional(operand(0)) : std::nullopt;
  }
  if (node.op != Op::Mul && node.op != Op::Fma) {
    return std::nullopt;
  }
  std::optional<Value> product = skipped(0)   ? operand(0)
                                 : skipped(1) ? operand(1)
                                              : scale_sums(node.operands[0], node.operands[1]);
  product = product ? product : scale_sums(node.operands[1], node.operands[0]);
  if (node.op == Op::Mul) {
    return product;
  }
  if (product || adds_nothing(node.operands[2]) || totals_.contains(node.operands[2])) {
    return add(product ? *product : operand(0) * operand(1), operand(2));
  }
  return std::nullopt;
}

Value Folder::add(Value a, Value b) {
  if (adds_nothing(a.id) || adds_nothing(b.id)) {
    return adds_nothing(b.id) && !is_zero(a.id, ir::Zero::Skipped) ? a : b;
  }
  if (!totals_.contains(a.id) && !totals_.contains(b.id)) {
    return a + b;
  }
  Total total;
  const auto add_plain = [&](Value value) {
    if (value.graph != nullptr) {
      total.rest = total.rest.graph != nullptr ? total.rest + value : value;
    }
  };
  for (const Value side : {a, b}) {
    const auto found = totals_.find(side.id);
    add_plain(found != totals_.end() ? found->second.rest : side);
    for (const Summand& each : found != totals_.end() ? Total(found->second).sums : Total().sums) {
      const auto like = std::ranges::find_if(total.sums, [&](const Summand& other) {
        return other.stage == each.stage && other.axes == each.axes &&
               other.terms.shape() == each.terms.shape();
      });
      if (like == total.sums.end()) {
        total.sums.push_back(each);
      } else {
        like->terms = like->terms + each.terms;
      }
    }
  }
  return reduced(std::move(total));
}

std::optional<Value> Folder::scale_sums(Id factor, Id value) {
  const auto found = totals_.find(value);
  const ir::Node& number = graph_[factor];
  if (found == totals_.end() || number.op != Op::Constant ||
      !std::isfinite(std::get<double>(number.constant))) {
    return std::nullopt;
  }
  Total total = found->second;
  for (Summand& each : total.sums) {
    each.terms = Value{&graph_, factor} * each.terms;
  }
  if (total.rest.graph != nullptr) {
    total.rest = Value{&graph_, factor} * total.rest;
  }
  return reduced(std::move(total));
}

Value Folder::sum(Value terms, const std::vector<int>& axes, int stage) {
  if (axes.empty()) {
    return terms;
  }
  return reduced({{{terms, axes, stage}}});
}

Value Folder::reduced(Total total) {
  constexpr size_t kMostSums = 8;  // that are kept track of, which keeps this linear
  Value result = total.rest;
  for (const Summand& each : total.sums) {
    const Value kept = reduce(Op::Sum, each.terms, each.axes);
    const Shape shape = Box::all_of(kept.shape()).shape();
    const Value own = adds_nothing(each.terms.id)
                          ? broadcast({&graph_, source_of(graph_, each.terms.id)}, shape)
                          : reshaped(kept, shape);
    result = result.graph != nullptr ? result + own : own;
  }
  if (total.sums.size() <= kMostSums && is_floating(result.dtype())) {
    totals_.emplace(result.id, std::move(total));
  }
  return result;
}

}  // namespace jitfuse::transforms
