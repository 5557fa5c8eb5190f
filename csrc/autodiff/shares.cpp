#include "autodiff/shares.h"

#include <algorithm>
#include <map>

#include "ir/complex.h"

namespace jitfuse::autodiff {
namespace {

Value zeros_like(Value model, const Shape& shape) {
  return broadcast(model.like(int64_t{0}), shape);
}

/// Pieces along one axis that do not overlap, with zeros in the gaps between them.
struct Row {
  std::vector<Value> pieces;
  Size last_start;
  Size end;

  void extend_to(const Size& position, Value model, int axis, Guards& guards) {
    Shape gap = model.shape();
    gap[axis] = guards.resolve(position - end);
    if (guards.less(0, gap[axis])) {
      gap[axis] = guards.extent(gap[axis]);
      pieces.push_back(zeros(*model.graph, gap, model.dtype(), ir::Zero::Padding));
    }
  }
};

/// Joins shares along `axis` into as few concatenations as hold them.
std::vector<Value> joined(std::vector<Share> shares, int axis, const Shape& shape, Guards& guards) {
  const auto end_of = [&](const Share& share) { return share.start + share.value.shape()[axis]; };
  std::ranges::stable_sort(shares, {}, [&](const Share& share) {
    return std::pair(guards.hint(share.start), guards.hint(end_of(share)));
  });
  std::vector<Row> rows;
  for (const Share& share : shares) {
    const auto twin = std::ranges::find_if(rows, [&](const Row& row) {
      return row.last_start == share.start && row.pieces.back().shape() == share.value.shape();
    });
    if (twin != rows.end()) {
      twin->pieces.back() = twin->pieces.back() + share.value;
      continue;
    }
    const auto free = std::ranges::find_if(rows, [&](const Row& row) {
      return guards.hint(row.end) <= guards.hint(share.start) && !guards.less(share.start, row.end);
    });
    Row& row = free != rows.end() ? *free : rows.emplace_back();
    row.extend_to(share.start, share.value, axis, guards);
    row.pieces.push_back(share.value);
    row.last_start = share.start;
    row.end = end_of(share);
  }
  std::vector<Value> wholes;
  for (Row& row : rows) {
    row.extend_to(shape[axis], row.pieces.back(), axis, guards);
    const Value whole =
        concat(row.pieces, axis, [&](const Size& sum) { return guards.extent(sum); });
    wholes.push_back(broadcast(whole, shape));
  }
  return wholes;
}

bool is_zero(const ir::Graph& graph, Id id) {
  const ir::Node& node = graph[graph[id].op == Op::Reindex ? graph[id].operands[0] : id];
  return node.op == Op::Constant && node.constant == ir::Number(0.0);
}

/// Whether `x` is what `scattered` gives, so that it can add to something else instead of zeros.
bool adds_to_zeros(Value x) {
  const ir::Graph& graph = *x.graph;
  const ir::Node& node = graph[x.id];
  return node.op == Op::Scatter && graph[node.operands[1]].op == Op::PutSum &&
         is_zero(graph, node.operands[0]);
}

}  // namespace

Value total(std::vector<Share> shares, const Shape& shape, Guards& guards) {
  std::map<int, std::vector<Share>> by_axis;
  std::vector<Value> terms;
  for (Share& share : shares) {
    if (share.axis < 0) {
      terms.push_back(share.value);
    } else {
      by_axis[share.axis].push_back(std::move(share));
    }
  }
  for (auto& [axis, pieces] : by_axis) {
    std::ranges::copy(joined(std::move(pieces), axis, shape, guards), std::back_inserter(terms));
  }
  std::ranges::stable_partition(terms, std::not_fn(adds_to_zeros));
  Value sum = terms.at(0);
  for (const Value term : std::span(terms).subspan(1)) {
    if (adds_to_zeros(term)) {
      ir::Node onto = (*term.graph)[term.id];
      onto.operands[0] = sum.id;
      sum.id = sum.graph->add(std::move(onto));
    } else {
      sum = sum + term;
    }
  }
  return sum;
}

Value scattered(Value gradient, const Shape& shape,
                const std::vector<ir::Coordinate>& coordinates) {
  if (is_complex(gradient.dtype())) {
    return on_parts(gradient, [&](Value part) { return scattered(part, shape, coordinates); });
  }
  return scatter(Op::PutSum, zeros_like(gradient, shape), coordinates, gradient);
}

}  // namespace jitfuse::autodiff
