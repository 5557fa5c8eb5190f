#include "aten/distinct_rows.h"

#include <algorithm>
#include <utility>

#include "ir/library.h"
#include "ir/simplify.h"
#include "schedule/domain.h"
#include "schedule/reach.h"

namespace jitfuse::aten {
namespace {

bool mentions(const Size& index, const Size& axis) { return index.mentions(*axis.atom()); }

/// The one of the `indices` that is `axis`, if no other mentions that.
std::optional<int> place_of(const Size& axis, std::span<const Size> indices) {
  const auto place = std::ranges::find(indices, axis);
  const auto uses = [&](const Size& each) { return mentions(each, axis); };
  return place != indices.end() && std::ranges::count_if(indices, uses) == 1
             ? std::optional(place - indices.begin())
             : std::nullopt;
}

/// Whether it is a mark that passes its gradient on as it is.
bool stands_for_tensor(const ir::Node& node) {
  return node.has(ir::MarkKind::Plain) && !node.rule &&
         node.operands == std::vector(2, node.operands[0]);
}

/// The node of `x`, but a Load that repeats along some axes as a Reindex of one that does not.
ir::Node unfolded(Value x) {
  ir::Node node = (*x.graph)[x.id];
  Shape distinct = node.shape;
  std::vector<Size> axes = axes_of(node.shape);
  for (size_t axis = 0; axis < axes.size() && node.op == Op::Load; ++axis) {
    if (distinct[axis] != 1 && !mentions(node.indices[0], axes[axis])) {
      distinct[axis] = 1;
      axes[axis] = 0;
    }
  }
  return distinct == node.shape ? node
                                : ir::Node{.op = Op::Reindex,
                                           .dtype = node.dtype,
                                           .shape = node.shape,
                                           .operands = {reindex(x, distinct, axes).id},
                                           .indices = axes};
}

/// Where those `coordinates` of a `view` are in its `source`, if those from data stay whole.
std::optional<std::vector<ir::Coordinate>> in_source(const ir::Node& view, const Shape& source,
                                                     std::span<const ir::Coordinate> coordinates,
                                                     const Guards& guards) {
  const std::vector<Size> axes = axes_of(view.shape);
  std::vector<Size> known(axes.size());
  std::map<int, Value> data;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (const Size* size = std::get_if<Size>(&coordinates[axis])) {
      known[axis] = *size;
      continue;
    }
    const auto place = axes[axis] == 0 ? std::nullopt : place_of(axes[axis], view.indices);
    if (!place || guards.resolve(source[*place] - view.shape[axis]) != 0) {
      return std::nullopt;
    }
    data[*place] = std::get<Value>(coordinates[axis]);
  }
  std::vector<ir::Coordinate> found;
  for (int axis = 0; axis < std::ssize(source); ++axis) {
    found.push_back(data.contains(axis) ? ir::Coordinate(data[axis])
                                        : substitute(view.indices[axis], known));
  }
  return found;
}

/// Whether `x` may change along an axis.
bool varies(Value x, const Size& axis, const Guards& guards) {
  constexpr size_t kMostNodes = 64;
  std::set<schedule::Visit> seen;
  const auto visits =
      schedule::reach(*x.graph, {x.id, axes_of(x.shape())}, guards, seen, kMostNodes);
  return visits.size() >= kMostNodes || std::ranges::any_of(visits, [&](const auto& visit) {
           const ir::Node& node = (*x.graph)[visit.node];
           if (node.op == Op::Load || node.op == Op::Index) {
             return mentions(substitute(node.indices[0], visit.coordinates), axis);
           }
           return (schedule::is_collective(node) || node.op == Op::Concat ||
                   node.op == Op::Scatter) &&
                  std::ranges::any_of(visit.coordinates,
                                      [&](const Size& each) { return mentions(each, axis); });
         });
}

/// `x @ weight`. A row that nothing uses has a gradient of zeros, and then adds nothing to that of
/// the weight, even if it is not finite.
Value multiply_table(Value x, Value weight) {
  return with_gradient(matmul(x, weight), {x, weight}, [](const ir::Pullback& p) {
    const Value rows = p.inputs[0];
    const Value is_unused =
        broadcast(eq(reduce(Op::Amax, abs(p.gradient), std::array{1}), 0), rows.shape());
    const Value used = where(is_unused & is_nan(rows * 0), 0, rows);
    return ir::Gradients{matmul(p.gradient, transposed(p.inputs[1])),
                         matmul(transposed(used), p.gradient)};
  });
}

/// A way to take one axis of a value through a matrix.
struct Projection {
  double cost = 0;  ///< in multiplications
  std::function<Value(Value matrix)> build;
  bool is_plain = false;
};

class Projector {
 public:
  Projector(ir::Graph& graph, Size columns, std::set<Id>& bypassed, Guards& guards)
      : graph_(graph), columns_(std::move(columns)), bypassed_(bypassed), guards_(guards) {}

  /// Of a `table`, some rows may be unused.
  Projection best(Id id, int axis, bool is_table, int depth = 0) {
    constexpr int kDeepest = 12;
    Projection whole = plain({&graph_, id}, axis, is_table);
    if (depth == kDeepest || graph_[id].shape[axis] == 1) {
      return whole;
    }
    auto other = through(id, axis, is_table, depth + 1);
    return other && other->cost < whole.cost ? std::move(*other) : whole;
  }

 private:
  /// What takes as long as a launch, and as a gather and a scatter of one element.
  static constexpr double kLaunch = 1 << 25;
  static constexpr double kMoving = 12;

  double rows_of(const Shape& shape, int axis) const {
    return static_cast<double>(guards_.hint(product(shape))) /
           static_cast<double>(guards_.hint(shape[axis]));
  }

  double terms(const Shape& shape, int axis) const {
    return static_cast<double>(guards_.hint(shape[axis]));
  }

  Shape projected(Shape shape, int axis) const {
    shape[axis] = columns_;
    return shape;
  }

  Projection plain(Value x, int axis, bool is_table) {
    const Shape shape = x.shape();
    const double width = static_cast<double>(guards_.hint(columns_));
    const bool is_short = !is_table && guards_.hint(shape[axis]) <= kLongestContraction / 2;
    const auto build = [=, this](Value matrix) {
      std::vector<int> order = ir::natural_order(shape.size());
      std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
      const std::span others = std::span(order).first(order.size() - 1);
      const Shape flat{product(shape, others), shape[axis]};
      std::vector<Size> at = unravel(axes_of(flat)[0], shape, others);
      at[axis] = axes_of(flat)[1];
      const Value rows = reindex(x, flat, at);
      const Value total =
          is_table ? multiply_table(rows, broadcast(matrix, {flat[1], columns_}))
                   : contract_dense({{{0, 1}, {1, 2}}, {0, 2}},
                                    std::array{Factor{rows, {0, 1}}, Factor{matrix, {1, 2}}},
                                    {{0, flat[0]}, {1, flat[1]}, {2, columns_}}, guards_);
      const Shape result = projected(shape, axis);
      const std::vector<Size> axes = axes_of(result);
      return reindex(total, result, {dot(axes, dense_strides(result, others)), axes[axis]});
    };
    return {rows_of(shape, axis) * terms(shape, axis) * width + (is_short ? 0 : kLaunch), build,
            true};
  }

  std::optional<Projection> through(Id id, int axis, bool is_table, int depth) {
    const ir::Node node = unfolded({&graph_, id});
    if (stands_for_tensor(node)) {
      Projection inner = best(node.operands[0], axis, is_table, depth);
      return Projection{inner.cost, [=, this](Value matrix) {
                          bypassed_.insert(id);
                          return inner.build(matrix);
                        }};
    }
    if (node.op == Op::Concat && node.axis() == axis) {
      return by_pieces(node, is_table, depth);
    }
    return node.op == Op::Reindex || (node.op == Op::Gather && node.constant != ir::kCountsDown)
               ? from_source(node, axis, is_table, depth)
               : std::nullopt;
  }

  /// The cost of the result's being read at `shape`, in place of the operand's.
  double moving(const Shape& shape, int axis) const {
    return kMoving * rows_of(shape, axis) *
           std::max(0.0, static_cast<double>(guards_.hint(columns_)) - terms(shape, axis));
  }

  /// For a Reindex or a Gather that takes whole rows.
  std::optional<Projection> from_source(const ir::Node& node, int axis, bool is_table, int depth) {
    const Size along = axes_of(node.shape)[axis];
    const Shape source = graph_[node.operands[0]].shape;
    const auto place = place_of(along, node.indices);
    if (!place || guards_.resolve(source[*place] - node.shape[axis]) != 0 ||
        std::ranges::any_of(std::span(node.operands).subspan(1),
                            [&](Id index) { return varies({&graph_, index}, along, guards_); })) {
      return std::nullopt;
    }
    const auto is_followed = [&](const Size& each) {
      return each == 0 || std::ranges::any_of(node.indices, [&](const Size& index) {
               return mentions(index, each);
             });
    };
    const bool keeps_rows = node.op == Op::Reindex &&
                            guards_.resolve(product(source) - product(node.shape)) == 0 &&
                            std::ranges::all_of(axes_of(node.shape), is_followed);
    const Projection inner = best(node.operands[0], *place, is_table || !keeps_rows, depth);
    const auto build = [=, this](Value matrix) {
      if (!keeps_rows) {  // with far fewer rows than its table, the plain way is the better one
        guards_.less(4 * product(node.shape), product(source));
      }
      ir::Node moved = node;
      moved.shape = projected(node.shape, axis);
      moved.origin = nullptr;
      moved.indices[*place] = axes_of(moved.shape)[axis];
      moved.operands[0] = inner.build(matrix).id;
      std::vector<Size> first = axes_of(moved.shape);
      first[axis] = 0;
      for (Id& index : std::span(moved.operands).subspan(1)) {
        index = reindex({&graph_, index}, moved.shape, first).id;
      }
      return Value{&graph_, graph_.add(std::move(moved))};
    };
    return Projection{inner.cost + (keeps_rows ? 0 : moving(node.shape, axis)), build};
  }

  Projection by_pieces(const ir::Node& node, bool is_table, int depth) {
    const int axis = node.axis();
    std::vector<Projection> pieces;
    double cost = 0;
    for (const Id piece : node.operands) {
      cost += pieces.emplace_back(best(piece, axis, is_table, depth)).cost;
    }
    const auto build = [=, this](Value matrix) {
      const Shape result = guards_.resolve(projected(node.shape, axis));
      const std::vector<Size> bounds = schedule::piece_bounds(graph_, node);
      std::optional<Value> total;
      for (size_t at = 0; at < pieces.size(); ++at) {
        const Shape part{graph_[node.operands[at]].shape[axis], columns_};
        const std::vector<Size> axes = axes_of(part);
        const Value own = broadcast(
            pieces[at].build(reindex(matrix, part, {axes[0] + bounds[at], axes[1]})), result);
        total = total ? *total + own : own;
      }
      return broadcast(total.value(), projected(node.shape, axis));
    };
    return {cost, build};
  }

  ir::Graph& graph_;
  Size columns_;
  std::set<Id>& bypassed_;
  Guards& guards_;
};

}  // namespace

Value gather_distinct(Call& call, Value x, std::vector<ir::Coordinate> coordinates) {
  const Guards& guards = call.guards();
  std::set<Id>* const bypassed = call.rehearsal().bypassed;
  std::vector<Id> marks;
  std::vector<ir::Coordinate> at = coordinates;
  for (Value source = x; bypassed != nullptr;) {
    const ir::Node node = unfolded(source);
    if (stands_for_tensor(node)) {
      marks.push_back(std::exchange(source.id, node.operands[0]));
      continue;
    }
    auto inner = node.op == Op::Reindex
                     ? in_source(node, call.graph()[node.operands[0]].shape, at, guards)
                     : std::nullopt;
    if (!inner) {
      break;
    }
    source.id = node.operands[0];
    at = std::move(*inner);
    if (guards.hint(product(source.shape())) < guards.hint(product(x.shape()))) {
      bypassed->insert(marks.begin(), marks.end());
      std::tie(x, coordinates) = std::tie(source, at);
    }
  }
  return gather(x, coordinates);
}

std::optional<Value> contract_distinct_rows(Call& call, const Equation& equation,
                                            std::span<const Factor> factors,
                                            const Extents& extents) {
  constexpr int64_t kFewestMultiplications = 1 << 26;
  Guards& guards = call.guards();
  if (factors.size() != 2 || call.rehearsal().bypassed == nullptr || equation.result.empty() ||
      factors[0].labels.size() != equation.result.size()) {
    return std::nullopt;
  }
  const auto& [x, labels] = factors[0];
  const Labels ends{labels.back(), equation.result.back()};
  const bool is_layer = std::ranges::is_permutation(factors[1].labels, ends) &&
                        std::equal(labels.begin(), labels.end() - 1, equation.result.begin()) &&
                        std::set(labels.begin(), labels.end()).size() == labels.size() &&
                        !has(labels, ends[1]) && spans(factors[0], ends[0]) &&
                        spans(factors[1], ends[0]);
  if (!is_layer || guards.hint(product(x.shape()) * extents.at(ends[1])) < kFewestMultiplications) {
    return std::nullopt;
  }
  Projector projector(call.graph(), extents.at(ends[1]), *call.rehearsal().bypassed, guards);
  const Projection way = projector.best(x.id, static_cast<int>(labels.size()) - 1, false);
  if (way.is_plain) {
    return std::nullopt;
  }
  const Value matrix = factors[1].labels == ends ? factors[1].value : transposed(factors[1].value);
  const Value product = way.build(broadcast(matrix, shape_of(ends, extents)));
  return broadcast(product, guards.resolve(shape_of(equation.result, extents)));
}

}  // namespace jitfuse::aten
