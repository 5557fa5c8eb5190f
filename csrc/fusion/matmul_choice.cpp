#include "fusion/matmul_choice.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "fusion/cost_model.h"
#include "fusion/library_layouts.h"
#include "ir/library.h"
#include "ir/simplify.h"
#include "schedule/rounding.h"

namespace jitfuse::fusion {
namespace {

using schedule::Product;

/// How an operand will be read.
struct Reading {
  Product::Factor factor;
  int along = 0;  ///< the axis that is innermost in memory
  /// If the copy engine could bring a copy with aligned lines: the microseconds to make that.
  std::optional<double> aligning;
};

/// The bytes of the widest access that divides so many `elements` of `x`.
int access_of(Value x, const Size& elements, const Guards& guards) {
  return static_cast<int>(
      std::gcd<int64_t>(guards.hint(elements) * bytes(x.dtype()), kWidestAccess));
}

/// Which of its last two axes is innermost in memory. What is computed is stored in a way that
/// suits.
int innermost_of(Value x, int k_axis, const Guards& guards) {
  const Shape shape = x.shape();
  const int other = 2 * static_cast<int>(shape.size()) - 3 - k_axis;
  if (const auto layout = layout_of((*x.graph)[x.id])) {
    return guards.hint(layout->strides[other]) == 1 ? other : k_axis;
  }
  const auto access = [&](int axis) { return access_of(x, shape[axis], guards); };
  // A small one may be stored across its natural order, which its kernel would pay for if large.
  constexpr int64_t kMostToTurn = 1 << 18;
  if (shape.size() == 2 && is_reduced(x.dtype()) && guards.hint(product(shape)) > kMostToTurn) {
    const Id turned = transposed(x).id;
    const int natural = (*x.graph)[turned].op == Op::Reindex ? 1 : 0;
    if (access(natural) < kWidestAccess) {
      return natural;
    }
  }
  return access(k_axis) >= access(other) ? k_axis : other;
}

Reading reading_of(Value x, int k_axis, const DeviceProperties& device, const Guards& guards) {
  const int along = innermost_of(x, k_axis, guards);
  const ir::Graph& graph = *x.graph;
  const ir::Node& node = graph[x.id];
  const auto layout = layout_of(node);
  const auto access = [&](const Size& elements) { return access_of(x, elements, guards); };
  const int across = 2 * static_cast<int>(node.shape.size()) - 3 - along;
  const int of_lines = layout ? std::min(access(layout->strides[across]), access(layout->offset))
                              : access(node.shape[along]);
  const bool windows = !schedule::without_border(graph, x.id, k_axis).excess.empty();
  const bool may_align =
      of_lines < kWidestAccess && !windows && is_reduced(node.dtype) && device.has_warpgroups;
  return {{std::min(of_lines, access(node.shape[along])), of_lines == kWidestAccess && !windows,
           windows},
          along,
          may_align ? std::optional(CostModel(device).passing(guards.hint(product(node.shape)) *
                                                              bytes(node.dtype)))
                    : std::nullopt};
}

/// A copy of `x` in which each line `along` that axis begins where a wide access can. Its
/// last element fills the gap, so that the copy is written with wide accesses too.
Value with_aligned_lines(Value x, int along, Guards& guards) {
  const Shape shape = x.shape();
  if (along + 1 < std::ssize(shape)) {
    return transposed(with_aligned_lines(transposed(x), along + 1, guards));
  }
  const int width = kWidestAccess / bytes(x.dtype());
  Shape roomy = shape;
  roomy.back() = width * guards.extent(ceil_quotient(shape.back(), width));
  std::vector<Size> at = axes_of(roomy);
  at.back() = minimum(at.back(), shape.back() - 1);
  return reindex(stored_in(reindex(x, roomy, at), ir::natural_order(shape.size())), shape,
                 axes_of(shape));
}

struct Way {
  bool is_own = false;
  bool aligns = false;  ///< the operands that need it
  int64_t part = 0;     ///< the length of one, if K is split
};

class Ways {
 public:
  Ways(const Setting& setting, const std::array<Reading, 2>& readings,
       const DeviceProperties& device)
      : setting_(setting), readings_(readings), device_(device) {}

  /// `factor` says how much larger the product is than the one at hand.
  double time(const Way& way, Product p, double factor = 1) const {
    constexpr double kSumOfParts = 2.5;
    // Ours costs the host less, and does not stop a graph from serving other sizes.
    constexpr double kWorthOfOwn = 1;
    constexpr double kDoubt = 1.04;
    // Past so many microseconds of aligned halves, only an epilogue makes up for the library's
    // lead.
    constexpr double kLong = 40;
    constexpr double kOfLong = 0.1;
    // The multiply-adds of 16 bits that a multiprocessor keeps up, once all have been busy a while.
    constexpr double kSustained = 2.1e6;
    constexpr double kBurst = 10;
    if (!way.is_own) {
      p.work = setting_.library_has_epilogue ? 0 : p.work;
      return library_time(p, device_) + kWorthOfOwn +
             setting_.library_extra * std::max(factor, 1.0);
    }
    double more = setting_.own_extra;
    for (int side = 0; side < 2 && way.aligns; ++side) {
      more += readings_[side].aligning.value_or(0) * std::max(factor, 1.0);
      p.factors[side].boxed = p.factors[side].boxed || readings_[side].aligning;
    }
    if (way.part > 0) {
      const int64_t parts = schedule::divide_up(p.k, way.part);
      p = {p.cores,  p.element, p.batch * parts, p.rows, p.columns,
           way.part, false,     p.factors,       0,      p.is_outer};
      more += kSumOfParts + static_cast<double>(p.batch * p.rows * p.columns) *
                                std::max(p.element, 4) / device_.bytes_per_us;
    }
    const bool is_at_its_best = p.element == 2 && std::ranges::all_of(p.factors, [](auto& each) {
                                  return each.boxed && each.access == kWidestAccess;
                                });
    const auto multiplications = static_cast<double>(p.batch * p.rows * p.columns * p.k);
    const double own = std::max(
        time_of(best_tiling(p, device_), p, device_),
        p.element == 2 ? multiplications / (kSustained * device_.multiprocessors) - kBurst : 0);
    return kDoubt * own + more +
           (setting_.has_epilogue || !is_at_its_best ? 0 : kOfLong * std::max(own - kLong, 0.0));
  }

  Way best(const Product& p, double factor = 1) const {
    constexpr int kFewestParts = 3;  // so that a K that changes seldom comes down to one
    std::vector<Way> ways{{}, {.is_own = true}};
    for (int64_t length = ir::kShortestPartOfK; kFewestParts * length <= p.k; length *= 2) {
      ways.push_back({.is_own = true, .part = length});
    }
    if (readings_[0].aligning || readings_[1].aligning) {
      for (size_t at = ways.size() - 1; at > 0; --at) {
        ways.push_back({.is_own = true, .aligns = true, .part = ways[at].part});
      }
    }
    return std::ranges::min(ways, {}, [&](const Way& way) { return time(way, p, factor); });
  }

  /// Another way takes a new plan, so it has to gain much.
  bool serves(const Way& way, const Product& p, double factor) const {
    constexpr double kTolerated = 6;  // microseconds
    constexpr double kToleratedShare = 1.4;
    return time(way, p, factor) <= kToleratedShare * time(best(p, factor), p, factor) + kTolerated;
  }

 private:
  const Setting& setting_;
  const std::array<Reading, 2>& readings_;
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
  std::array readings{reading_of(a, last, device, guards), reading_of(b, last - 1, device, guards)};
  auto& [left, right] = readings;
  right.factor.boxed = right.factor.boxed || setting.windows;
  const Product p{.cores = schedule::cores_for(a.dtype(), setting.tf32, device),
                  .element = bytes(a.dtype()),
                  .batch = last > 1 ? guards.hint(shape[0]) : 1,
                  .rows = guards.hint(shape[last - 1]),
                  .columns = guards.hint(shape[last]),
                  .k = guards.hint(k),
                  .joins_batch = schedule::gains_by_joining(graph[a.id], right.along != last,
                                                            guards.hint(shape[last])),
                  .factors = {left.factor, right.factor},
                  .work = setting.has_epilogue ? kUsualEpilogue : 0,
                  .is_outer = left.along != last && right.along == last};
  const Ways ways(setting, readings, device);
  const Way way = ways.best(p);
  schedule::guard_while([&](double factor) { return ways.serves(way, p.scaled(factor), factor); },
                        product(shape), guards);
  schedule::guard_while(
      [&](double factor) {
        Product longer = p;
        longer.k = std::llround(std::ceil(static_cast<double>(p.k) * factor));
        return ways.serves(way, longer, factor);
      },
      k, guards);
  if (!way.is_own) {
    return std::nullopt;
  }
  a = way.aligns && left.aligning ? with_aligned_lines(a, left.along, guards) : a;
  b = way.aligns && right.aligning ? with_aligned_lines(b, right.along, guards) : b;
  ir::Node node{.op = Op::Matmul,
                .dtype = compute_type(a.dtype()),
                .shape = shape,
                .operands = {a.id, b.id},
                .attribute = setting.tf32 ? ir::Rounding::Tf32 : ir::Rounding::None};
  if (const auto& windows = setting.windows) {
    node.operands.push_back(windows->input.id);
    node.constant = windows->width;
    node.library = std::make_shared<const ir::LibraryResult>(
        ir::LibraryResult{{windows->convolution}, ir::natural_order(shape.size())});
  }
  return way.part > 0 && guards.less(way.part, k) ? in_parts(graph, std::move(node), way.part)
                                                  : Value{&graph, graph.add(std::move(node))};
}

}  // namespace jitfuse::fusion
