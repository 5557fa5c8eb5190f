#include "fusion/matmuls.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fusion/vector_norms.h"
#include "ir/library.h"
#include "ir/simplify.h"
#include "schedule/rounding.h"

namespace jitfuse::fusion {
namespace {

/// A block goes through no more of K than this, since so few would have work.
constexpr int kMostBytesOfK = 8 << 10;

/// The matmul as a reduction, which reads the matrix once for each row of the other operand.
Value as_sum(Value a, Value b, const Guards& guards) {
  constexpr int64_t kMostBytesWithNorm = 16 << 20;  // a larger matrix streams better in one pass
  Shape result = a.shape();
  const int rows = static_cast<int>(result.size()) - 2;
  const Size k = std::exchange(result.back(), b.shape().back());
  Shape shape = result;
  shape.push_back(k);
  std::vector<Size> left = axes_of(shape);
  std::vector<Size> right = left;
  left.erase(left.end() - 2);
  right[rows] = right.back();
  right.pop_back();
  const bool is_small = guards.hint(product(shape)) * bytes(a.dtype()) <= kMostBytesWithNorm;
  const Value vector = is_small && product(a.shape()) == k && k != 1
                           ? repeat_with_norm(widen(a), shape, left)
                           : reindex(widen(a), shape, left);
  const Value terms = vector * reindex(widen(b), shape, right);
  return reshaped(reduce(Op::Sum, terms, std::array{rows + 2}), result);
}

/// What a convolution multiplies, as a tensor of `shape`, whose first axis is the batch. The axes
/// of a place in the result begin at `result_axis`, and those of one in the window at
/// `window_axis`.
Value windows_of(Value x, const ir::Convolution& convolution, const Shape& shape,
                 const Size& channel, size_t result_axis, size_t window_axis) {
  const std::vector<Size> axes = axes_of(shape);
  std::vector<Size> at{axes[0], channel};
  std::vector<Value> inside;
  for (size_t axis = 0; axis < convolution.stride.size(); ++axis) {
    const Size place = axes[result_axis + axis] * convolution.stride[axis] +
                       axes[window_axis + axis] * convolution.dilation[axis];
    const int64_t padding = convolution.padding[axis];
    const Size extent = x.shape()[axis + 2];
    at.push_back(padding == 0 ? place : minimum(place - minimum(place, padding), extent - 1));
    if (padding > 0) {
      inside.push_back(eq(index_value(*x.graph, shape, at.back() + padding),
                          index_value(*x.graph, shape, place)));
    }
  }
  Value windows = reindex(x, shape, at);
  for (const Value each : inside) {
    windows = narrow(where(each, widen(windows), 0), x.dtype());
  }
  return windows;
}

/// For each node, whether it or a view of it is stored, or is an operand of a library step.
std::vector<bool> needed_in_memory(const ir::Program& program) {
  const ir::Graph& graph = program.graph;
  std::vector<bool> needed(graph.size());
  for (const ir::Store& store : program.stores) {
    needed[source_of(graph, store.value)] = true;
  }
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id operand : graph[id].op == Op::Library ? graph[id].operands : std::vector<Id>()) {
      needed[source_of(graph, operand)] = true;
    }
  }
  return needed;
}

class Chooser {
 public:
  Chooser(const DeviceProperties& device, Tf32 tf32, Guards& guards)
      : device_(device), tf32_(tf32), guards_(guards) {}

  /// The step's result in its compute type, unless the library is faster.
  std::optional<Value> own(ir::Graph& graph, const ir::Node& node) {
    if (node.operands.size() < 2) {
      return std::nullopt;
    }
    ir::Origin origin = origin_of(node);
    origin.order = node.library->order;
    graph.set_origin(std::move(origin));
    const Value a{&graph, node.operands[0]};
    const Value b{&graph, node.operands[1]};
    if (const auto* convolution = std::get_if<ir::Convolution>(&node.library->routine.kind)) {
      if (node.library->routine.backward || convolution->transposed) {
        return std::nullopt;
      }
      return with_bias(convolution->groups == 1 ? convolve(*convolution, a, b, node.shape)
                                                : as_stencil(*convolution, a, b, node.shape),
                       node);
    }
    if (const auto* attention = std::get_if<ir::Attention>(&node.library->routine.kind)) {
      return attention->backends ? std::nullopt : attend(graph, *attention, node);
    }
    return with_bias(is_matmul(node) ? multiply(a, b, tf32_.matmuls) : std::nullopt, node);
  }

  /// With a bias, ATen takes kernels of cuBLASLt that are up to 1.8 times slower in float32, in
  /// float64 and at odd widths. A kernel of ours that reads the result adds it for nothing.
  std::optional<Value> with_own_bias(ir::Graph& graph, ir::Node node, bool in_memory) {
    constexpr int64_t kLongK = 512;  // from which the difference pays for a kernel of its own
    const Value a{&graph, node.operands[0]};
    const Value b{&graph, node.operands[1]};
    const bool is_long = node.dtype == DType::F64 && guards_.hint(a.shape().back()) >= kLongK;
    if ((in_memory && !is_long) || (is_reduced(node.dtype) && !is_read_narrowly(b))) {
      return std::nullopt;
    }
    return with_bias(widen(matmul(a, b)), node);
  }

 private:
  static std::optional<Value> with_bias(std::optional<Value> total, const ir::Node& node) {
    return total && node.operands.size() > 2
               ? *total + broadcast(widen(Value{total->graph, node.operands[2]}), node.shape)
               : total;
  }

  std::optional<Value> multiply(Value a, Value b, bool allows_tf32) {
    Shape shape = a.shape();
    const Size k = std::exchange(shape.back(), b.shape().back());
    if (k == 1 || shape.back() == 1 || shape[shape.size() - 2] == 1) {
      return as_sum(a, b, guards_);
    }
    const bool tf32 = allows_tf32 && a.dtype() == DType::F32;
    if (!device_.has_async_copies() || !suits_tiles(a, b, shape, tf32)) {
      return std::nullopt;
    }
    ir::Node node{.op = Op::Matmul,
                  .dtype = compute_type(a.dtype()),
                  .shape = shape,
                  .operands = {a.id, b.id},
                  .attribute = tf32 ? ir::Rounding::Tf32 : ir::Rounding::None};
    return guards_.less(kMostBytesOfK, k * bytes(a.dtype())) ? split_k(*a.graph, std::move(node))
                                                             : Value{a.graph, a.graph->add(node)};
  }

  /// Over a few stages of keys, a simple kernel ends as soon as the library's has started.
  std::optional<Value> attend(ir::Graph& graph, const ir::Attention& attention,
                              const ir::Node& node) {
    constexpr int64_t kMostKeys = 256;
    constexpr int64_t kWidestHead = 128;
    constexpr int64_t kMostScores = 1 << 16;  // on each SM
    const auto operand = [&](size_t at) { return Value{&graph, node.operands[at]}; };
    const Shape query = operand(0).shape();
    const Shape all{query[0], query[1], query[2], operand(1).shape()[2]};
    if (!device_.has_async_copies() || !is_reduced(node.dtype) ||
        guards_.less(kWidestHead, query[3]) || guards_.less(kWidestHead, node.shape[3]) ||
        guards_.less(kMostKeys, all[3]) ||
        guards_.less(kMostScores * device_.multiprocessors, product(all))) {
      return std::nullopt;
    }
    const auto by_head = [&](Value x) {
      const Shape own = x.shape();
      const Shape shape{all[0], all[1], own[2], own[3]};
      std::vector<Size> at = axes_of(shape);
      at[1] = quotient(at[1], quotient(all[1], own[1]));
      return reshaped(reindex(x, shape, at), {all[0] * all[1], own[2], own[3]});
    };
    Value bias = constant(graph, 0.0, DType::F32);
    if (node.operands.size() > 3) {
      const Value mask = operand(3);
      bias = mask.dtype() == DType::Bool ? where(mask, bias, -HUGE_VAL) : widen(mask);
    }
    if (attention.causal) {
      const Shape shape = bias.shape().empty() ? Shape{1, 1, all[2], all[3]} : all;
      const std::vector<Size> axes = axes_of(shape);
      bias = where(index_value(graph, shape, axes[3]) > index_value(graph, shape, axes[2]),
                   -HUGE_VAL, broadcast(bias, shape));
    }
    const double scale = attention.scale.value_or(1 / std::sqrt(guards_.pin(query[3])));
    guards_.pin(node.shape[3]);
    const Id result = graph.add(
        {.op = Op::Matmul,
         .dtype = DType::F32,
         .shape = {all[0] * all[1], all[2], node.shape[3]},
         .operands = {by_head(broadcast(narrow(bias, node.dtype), all)).id, by_head(operand(2)).id,
                      by_head(operand(0)).id, transposed(by_head(operand(1))).id},
         .constant = scale});
    return reshaped({&graph, result}, node.shape);
  }

  /// Much arithmetic is the library's, and so is a large matrix, which it streams faster. The
  /// limits are where the two meet in benchmarks/products.py.
  bool suits_tiles(Value a, Value b, const Shape& shape, bool tf32) {
    constexpr int64_t kMostOnTensorCores = 1 << 22;  // multiply-adds times bytes, on each SM
    constexpr int64_t kMostOnPlainCores = 1 << 21;
    constexpr int64_t kMostInFloat64 = 1 << 19;  // for which cuBLAS has tensor cores
    constexpr int64_t kMostBytes = 24 << 20;
    constexpr int kNarrowFeed = 8;  // so many times longer do 16-bit elements take one by one
    const DType dtype = a.dtype();
    int64_t most = is_reduced(dtype) || tf32 ? kMostOnTensorCores
                   : dtype == DType::F64     ? kMostInFloat64
                                             : kMostOnPlainCores;
    if (is_reduced(dtype) && (is_read_narrowly(a) || is_read_narrowly(b))) {
      most /= kNarrowFeed;
    }
    const Size k = a.shape().back();
    return !guards_.less(most * device_.multiprocessors, product(shape) * k * bytes(dtype)) &&
           !guards_.less(kMostBytes, (product(a.shape()) + product(b.shape())) * bytes(dtype));
  }

  /// Whether it is in the caller's memory, in lines that no wide access divides.
  bool is_read_narrowly(Value x) const {
    const ir::Node& node = (*x.graph)[x.id];
    const auto layout =
        node.op == Op::Load ? ir::strided(node.indices[0], node.shape) : std::nullopt;
    const auto along = layout ? std::ranges::find(layout->strides, 1) - layout->strides.begin() : 0;
    return layout && along < std::ssize(node.shape) &&
           guards_.hint(node.shape[along]) * bytes(node.dtype) % kWidestAccess != 0;
  }

  /// Gives each multiprocessor a part of K, and adds the parts in a fixed order. Their length stays
  /// the same as K changes, so the kernel does too.
  Value split_k(ir::Graph& graph, ir::Node node) const {
    constexpr int64_t kUsualTile = int64_t{32} * 32;  // elements
    const Shape shape = node.shape;
    const Size k = graph[node.operands[0]].shape.back();
    const int64_t tiles = schedule::divide_up(guards_.hint(product(shape)), kUsualTile);
    const int length = schedule::power_of_two(
        guards_.hint(k) / schedule::divide_up(device_.multiprocessors, tiles), ir::kShortestPartOfK,
        kMostBytesOfK / bytes(graph[node.operands[0]].dtype));
    const Size count = ceil_quotient(k, length);
    const Size parts = count.constant() ? count : Size::opaque(count, 2);
    const Size batch = shape.size() > 2 ? shape[0] : 1;
    const Size& rows = shape[shape.size() - 2];
    node.shape = {batch * parts, rows, shape.back()};
    node.indices = {length, parts};
    const Value each =
        reshaped(Value{&graph, graph.add(std::move(node))}, {batch, parts, rows, shape.back()});
    return reshaped(reduce(Op::Sum, each, std::array{1}), shape);
  }

  /// With few channels to a group, each result is a short sum, as in pooling. That takes more
  /// instructions than cuDNN's kernels, so it pays while they are fewer than a launch is worth.
  std::optional<Value> as_stencil(const ir::Convolution& convolution, Value x, Value weight,
                                  const Shape& result) {
    constexpr int64_t kMostTerms = 49;
    constexpr int64_t kMostMultiplications = 1 << 16;  // on each SM
    const Shape window = weight.shape();
    const Size terms = product(std::span(window).subspan(1));
    if (!device_.has_async_copies() || guards_.less(kMostTerms, terms) ||
        guards_.less(kMostMultiplications * device_.multiprocessors, product(result) * terms)) {
      return std::nullopt;
    }
    Shape shape = result;
    for (const Size& extent : std::span(window).subspan(1)) {
      shape.emplace_back(guards_.pin(extent));
    }
    const std::vector<Size> axes = axes_of(shape);
    const size_t rank = result.size();
    const Size group = quotient(axes[1], guards_.pin(window[0]) / convolution.groups);
    std::vector<Size> of_weight{axes[1]};
    of_weight.insert(of_weight.end(), axes.begin() + std::ssize(result), axes.end());
    const Value windows =
        windows_of(x, convolution, shape, group * shape[rank] + axes[rank], 2, rank + 1);
    const Value products = widen(windows) * reindex(widen(weight), shape, of_weight);
    const std::vector<int> all = ir::natural_order(shape.size());
    return reshaped(reduce(Op::Sum, products, std::span(all).subspan(rank)), result);
  }

  /// A matmul of the weight with the input's windows. cuDNN's kernels and changes of layout take
  /// longer than writing out a few of those, and windows of one element need no writing.
  std::optional<Value> convolve(const ir::Convolution& convolution, Value x, Value weight,
                                const Shape& shape) {
    // On tensor cores, cuDNN also changes the layout of the weight in each call.
    const int64_t scale = is_reduced(x.dtype()) ? 8 : 1;
    const int64_t most_in_windows = scale << 18;
    const int64_t most_multiplications = scale << 25;
    const auto all_are = [](const auto& values, int64_t wanted) {
      return std::ranges::all_of(values, [&](const auto& each) { return each == wanted; });
    };
    const Shape window = weight.shape();
    const Size k = product(std::span(window).subspan(1));
    const Size places = product(std::span(shape).subspan(2));
    bool tf32 = tf32_.convolutions && (!convolution.cudnn || convolution.cudnn->back());
    if (!all_are(convolution.stride, 1) || !all_are(convolution.padding, 0) || k != window[1]) {
      const Size elements = shape[0] * k * places;
      if (!device_.has_async_copies() || guards_.less(most_in_windows, elements) ||
          guards_.less(most_multiplications, elements * window[0])) {
        return std::nullopt;
      }
      Shape all = window;
      all[0] = shape[0];
      all.insert(all.end(), shape.begin() + 2, shape.end());
      x = windows_of(x, convolution, all, axes_of(all)[1], window.size(), 2);
      tf32 = false;  // at these sizes cuDNN seldom uses it
    }
    const Value matrix = reshaped(weight, {window[0], k});
    const auto total = places == 1 ? multiply(reshaped(x, {shape[0], k}), transposed(matrix), tf32)
                                   : multiply(broadcast(matrix, {shape[0], window[0], k}),
                                              reshaped(x, {shape[0], k, places}), tf32);
    return total ? std::optional(reshaped(*total, shape)) : std::nullopt;
  }

  const DeviceProperties& device_;
  Tf32 tf32_;
  Guards& guards_;
};

}  // namespace

ir::Program take_small_matmuls(const ir::Program& program, const DeviceProperties& device,
                               Tf32 tf32, Guards& guards) {
  Chooser chooser(device, tf32, guards);
  const std::vector<bool> in_memory = needed_in_memory(program);
  return transform(program, [&](ir::Graph& graph, Id old, ir::Node node) {
    auto total = node.op == Op::Library ? chooser.own(graph, node) : std::nullopt;
    if (!total && is_matmul(node) && node.operands.size() > 2) {
      total = chooser.with_own_bias(graph, node, in_memory[old]);
    }
    return total ? narrow(*total, node.dtype).id : graph.add(std::move(node));
  });
}

}  // namespace jitfuse::fusion
