#include "fusion/matmul_choice.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/simplify.h"
#include "schedule/rounding.h"

namespace jitfuse::fusion {
namespace {

using schedule::Product;

/// How `x` will be read, and whether along K. What is computed is stored in a way that suits.
std::pair<Product::Factor, bool> factor_of(Value x, int k_axis, const Guards& guards) {
  const ir::Graph& graph = *x.graph;
  const ir::Node& node = graph[x.id];
  const auto layout = node.op == Op::Load ? ir::strided(node.indices[0], node.shape) : std::nullopt;
  const auto access = [&](int64_t axis) {
    return static_cast<int>(
        std::gcd<int64_t>(guards.hint(node.shape[axis]) * bytes(node.dtype), kWidestAccess));
  };
  const int other = 2 * static_cast<int>(node.shape.size()) - 3 - k_axis;
  const int along = layout ? (guards.hint(layout->strides[other]) == 1 ? other : k_axis)
                    : access(k_axis) >= access(other) ? k_axis
                                                      : other;
  const bool windows = !schedule::without_border(graph, x.id, k_axis).excess.empty();
  return {{access(along), access(along) == kWidestAccess && !windows, windows}, along == k_axis};
}

/// A way is the length of the parts of K, or one of these.
constexpr int64_t kWhole = 0;
constexpr int64_t kByLibrary = -1;

class Ways {
 public:
  Ways(const Setting& setting, const DeviceProperties& device)
      : setting_(setting), device_(device) {}

  /// `factor` says how much larger the product is than the one at hand.
  double time(int64_t way, Product p, double factor = 1) const {
    constexpr double kSumOfParts = 2.5;
    // Ours costs the host less, and does not stop a graph from serving other sizes.
    constexpr double kWorthOfOwn = 1;
    constexpr double kDoubt = 1.04;
    // Past so many microseconds of aligned halves, only an epilogue makes up for the library's
    // lead.
    constexpr double kLong = 40;
    constexpr double kOfLong = 0.1;
    if (way == kByLibrary) {
      return library_time(p, device_) + kWorthOfOwn +
             setting_.library_extra * std::max(factor, 1.0);
    }
    double more = setting_.own_extra;
    if (way != kWhole) {
      const int64_t parts = schedule::divide_up(p.k, way);
      p = {p.cores, p.element, p.batch * parts, p.rows, p.columns,
           way,     false,     p.factors,       0,      p.is_outer};
      more += kSumOfParts + static_cast<double>(p.batch * p.rows * p.columns) *
                                std::max(p.element, 4) / device_.bytes_per_us;
    }
    const bool is_at_its_best = p.element == 2 && p.factors[0].boxed && p.factors[1].boxed;
    const double own = time_of(best_tiling(p, device_), p, device_);
    return kDoubt * own + more +
           (setting_.has_epilogue || !is_at_its_best ? 0 : kOfLong * std::max(own - kLong, 0.0));
  }

  int64_t best(const Product& p, double factor = 1) const {
    constexpr int kFewestParts = 3;  // so that a K that changes seldom comes down to one
    std::vector ways{kByLibrary, kWhole};
    for (int64_t length = ir::kShortestPartOfK; kFewestParts * length <= p.k; length *= 2) {
      ways.push_back(length);
    }
    return std::ranges::min(ways, {}, [&](int64_t way) { return time(way, p, factor); });
  }

  /// Another way takes a new plan, so it has to gain much.
  bool serves(int64_t way, const Product& p, double factor) const {
    constexpr double kTolerated = 6;  // microseconds
    constexpr double kToleratedShare = 1.4;
    return time(way, p, factor) <= kToleratedShare * time(best(p, factor), p, factor) + kTolerated;
  }

 private:
  const Setting& setting_;
  const DeviceProperties& device_;
};

/// The parts' length stays the same as K changes, so the kernel does too.
Value in_parts(ir::Graph& graph, ir::Node node, int64_t length) {
  const Shape shape = node.shape;
  const Size count = ceil_quotient(graph[node.operands[0]].shape.back(), length);
  const Size parts = count.constant() ? count : Size::opaque(count, 2);
  const Size batch = shape.size() > 2 ? shape[0] : 1;
  const Size& rows = shape[shape.size() - 2];
  node.shape = {batch * parts, rows, shape.back()};
  node.indices = {length, parts};
  const Value each =
      reshaped(Value{&graph, graph.add(std::move(node))}, {batch, parts, rows, shape.back()});
  return reshaped(reduce(Op::Sum, each, std::array{1}), shape);
}

}  // namespace

std::optional<Value> own_matmul(Value a, Value b, const Setting& setting,
                                const DeviceProperties& device, Guards& guards) {
  constexpr double kUsualEpilogue = 16;  // instructions
  ir::Graph& graph = *a.graph;
  Shape shape = a.shape();
  const int last = static_cast<int>(shape.size()) - 1;
  const Size k = std::exchange(shape.back(), b.shape().back());
  const auto [left, left_is_k_major] = factor_of(a, last, guards);
  const auto [right, right_is_k_major] = factor_of(b, last - 1, guards);
  const Product p{.cores = schedule::cores_for(a.dtype(), setting.tf32),
                  .element = bytes(a.dtype()),
                  .batch = last > 1 ? guards.hint(shape[0]) : 1,
                  .rows = guards.hint(shape[last - 1]),
                  .columns = guards.hint(shape[last]),
                  .k = guards.hint(k),
                  .joins_batch = schedule::gains_by_joining(graph[a.id], right_is_k_major,
                                                            guards.hint(shape[last])),
                  .factors = {left, right},
                  .work = setting.has_epilogue ? kUsualEpilogue : 0,
                  .is_outer = !left_is_k_major && !right_is_k_major};
  const Ways ways(setting, device);
  const int64_t way = ways.best(p);
  schedule::guard_while([&](double factor) { return ways.serves(way, p.scaled(factor), factor); },
                        product(shape), guards);
  schedule::guard_while(
      [&](double factor) {
        Product longer = p;
        longer.k = std::llround(std::ceil(static_cast<double>(p.k) * factor));
        return ways.serves(way, longer, factor);
      },
      k, guards);
  if (way == kByLibrary) {
    return std::nullopt;
  }
  ir::Node node{.op = Op::Matmul,
                .dtype = compute_type(a.dtype()),
                .shape = shape,
                .operands = {a.id, b.id},
                .attribute = setting.tf32 ? ir::Rounding::Tf32 : ir::Rounding::None};
  return way != kWhole && guards.less(way, k) ? in_parts(graph, std::move(node), way)
                                              : Value{&graph, graph.add(std::move(node))};
}

}  // namespace jitfuse::fusion
