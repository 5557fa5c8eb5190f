#include "fusion/matmuls.h"

#include <algorithm>
#include <utility>

#include "ir/library.h"

namespace jitfuse::fusion {
namespace {

class SumMerger {
 public:
  SumMerger(const ir::Program& program, const Guards& guards)
      : program_(program),
        old_(program.graph),
        guards_(guards),
        uses_(old_.size()),
        copies_(old_.size()),
        inner_(old_.size()) {
    for (const ir::Store& store : program.stores) {
      ++uses_[store.value];
    }
    for (Id id = 0; id < old_.size(); ++id) {
      for (const Id operand : old_[id].operands) {
        ++uses_[operand];
        inner_[operand] = inner_[operand] || old_[id].op == Op::Add;
      }
    }
  }

  ir::Program run() {
    return transform(program_, [&](ir::Graph& graph, Id id, ir::Node node) {
      const bool is_root = node.op == Op::Add && !(inner_[id] && uses_[id] == 1);
      const auto merged = is_root ? merge(graph, id) : std::nullopt;
      return copies_[id] = merged ? merged->id : graph.add(std::move(node));
    });
  }

 private:
  /// The factors of `id`, if it is a matmul, perhaps transposed, that only its sum uses.
  std::optional<std::pair<Value, Value>> factors_of(ir::Graph& graph, Id id) const {
    bool swapped = false;
    for (; uses_[id] == 1 && !is_matmul(old_[id]); id = old_[id].operands[0]) {
      const ir::Node& node = old_[id];
      if (node.op == Op::Reindex && node.shape.size() == 2) {
        const std::vector<Size> axes = axes_of(node.shape);
        if (node.indices != std::vector{axes[1], axes[0]} ||
            old_[node.operands[0]].shape != Shape{node.shape[1], node.shape[0]}) {
          return std::nullopt;
        }
        swapped = !swapped;
      } else if (node.op != Op::Widen && node.op != Op::Narrow) {
        return std::nullopt;
      }
    }
    if (uses_[id] != 1 || old_[id].operands.size() != 2 || old_[id].shape.size() != 2) {
      return std::nullopt;
    }
    const Value a{&graph, copies_[old_[id].operands[0]]};
    const Value b{&graph, copies_[old_[id].operands[1]]};
    return swapped ? std::pair(b, transposed(a)) : std::pair(transposed(a), b);
  }

  std::optional<Value> merge(ir::Graph& graph, Id root) const {
    constexpr size_t kFewest = 3;  // copying the operands takes two launches
    const ir::Node& sum = old_[root];
    // Both factors have K as their first axis, so that the pieces are whole rows.
    std::vector<Value> lefts;
    std::vector<Value> rights;
    std::vector<Value> others;
    for (std::vector<Id> pending = sum.operands; !pending.empty();) {
      const Id id = pending.back();
      pending.pop_back();
      if (old_[id].op == Op::Add && uses_[id] == 1) {
        pending.insert(pending.end(), old_[id].operands.begin(), old_[id].operands.end());
      } else if (const auto factors = factors_of(graph, id);
                 factors && is_short(factors->first, sum)) {
        lefts.push_back(factors->first);
        rights.push_back(factors->second);
      } else {
        others.push_back({&graph, copies_[id]});
      }
    }
    if (lefts.size() < kFewest ||
        std::ranges::any_of(lefts, [&](Value each) { return each.dtype() != lefts[0].dtype(); })) {
      return std::nullopt;
    }
    graph.set_origin(origin_of(sum).loosened());
    const auto extent = [](const Size& size) {
      return size.terms().size() > 1 ? Size::opaque(size, 2) : size;
    };
    Value total = widen(matmul(transposed(concat(lefts, 0, extent)), concat(rights, 0, extent)));
    for (const Value other : others) {
      total = total + other;
    }
    return total;
  }

  /// Whether the factors of a term of `sum` have no more elements than it has.
  bool is_short(Value left, const ir::Node& sum) const {
    return guards_.hint(left.shape()[0] * (sum.shape[0] + sum.shape[1])) <=
           guards_.hint(product(sum.shape));
  }

  const ir::Program& program_;
  const ir::Graph& old_;
  const Guards& guards_;
  std::vector<int> uses_;
  std::vector<Id> copies_;
  std::vector<bool> inner_;  ///< it is a term of a sum
};

/// The matmul as a reduction, which reads the matrix once for each row of the other operand.
Value as_sum(Value a, Value b) {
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
  const Value terms = reindex(widen(a), shape, left) * reindex(widen(b), shape, right);
  return reshaped(reduce(Op::Sum, terms, std::array{rows + 2}), result);
}

/// What a convolution multiplies, as [batch, channel, place in the window..., place in
/// `result`...].
Value windows_of(Value x, const ir::Convolution& convolution, const Shape& weight,
                 const Shape& result) {
  Shape shape = weight;
  shape[0] = result[0];
  shape.insert(shape.end(), result.begin() + 2, result.end());
  const std::vector<Size> axes = axes_of(shape);
  std::vector<Size> at{axes[0], axes[1]};
  std::vector<Value> inside;
  for (size_t axis = 0; axis + 2 < weight.size(); ++axis) {
    const Size place = axes[weight.size() + axis] * convolution.stride[axis] +
                       axes[axis + 2] * convolution.dilation[axis];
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
      const auto total =
          node.library->routine.backward ? std::nullopt : convolve(*convolution, a, b, node.shape);
      return with_bias(total, node);
    }
    return with_bias(is_matmul(node) ? multiply(a, b, tf32_.matmuls) : std::nullopt, node);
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
      return as_sum(a, b);
    }
    const bool tf32 = allows_tf32 && a.dtype() == DType::F32;
    if (!device_.has_async_copies() || !suits_tiles(shape, k, a.dtype(), tf32)) {
      return std::nullopt;
    }
    return Value{a.graph,
                 a.graph->add({.op = Op::Matmul,
                               .dtype = compute_type(a.dtype()),
                               .shape = shape,
                               .operands = {a.id, b.id},
                               .attribute = tf32 ? ir::Rounding::Tf32 : ir::Rounding::None})};
  }

  /// A block goes through all of K, so a long K and much arithmetic are the library's.
  bool suits_tiles(const Shape& shape, const Size& k, DType dtype, bool tf32) {
    constexpr int64_t kMostBytesOfK = 8 << 10;
    constexpr int64_t kMostOnTensorCores = 1 << 22;  // multiply-adds times bytes, on each SM
    constexpr int64_t kMostOnPlainCores = 1 << 21;
    const int64_t most = (is_reduced(dtype) || tf32 ? kMostOnTensorCores : kMostOnPlainCores) *
                         device_.multiprocessors;

    return !guards_.less(kMostBytesOfK, k * bytes(dtype)) &&
           !guards_.less(most, product(shape) * k * bytes(dtype));
  }

  /// A matmul of the weight with the input's windows. cuDNN's kernels and changes of layout take
  /// longer than writing out a few of those, and windows of one element need no writing.
  std::optional<Value> convolve(const ir::Convolution& convolution, Value x, Value weight,
                                const Shape& shape) {
    constexpr int64_t kMostInWindows = 1 << 18;
    constexpr int64_t kMostMultiplications = 1 << 25;
    const auto all_are = [](const auto& values, int64_t wanted) {
      return std::ranges::all_of(values, [&](const auto& each) { return each == wanted; });
    };
    if (convolution.transposed || convolution.groups != 1) {
      return std::nullopt;
    }
    const Shape window = weight.shape();
    const Size k = product(std::span(window).subspan(1));
    const Size places = product(std::span(shape).subspan(2));
    bool tf32 = tf32_.convolutions && (!convolution.cudnn || convolution.cudnn->back());
    if (!all_are(convolution.stride, 1) || !all_are(convolution.padding, 0) || k != window[1]) {
      const Size elements = shape[0] * k * places;
      if (!device_.has_async_copies() || guards_.less(kMostInWindows, elements) ||
          guards_.less(kMostMultiplications, elements * window[0])) {
        return std::nullopt;
      }
      x = windows_of(x, convolution, window, shape);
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

ir::Program merge_matmul_sums(const ir::Program& program, const Guards& guards) {
  return SumMerger(program, guards).run();
}

ir::Program take_small_matmuls(const ir::Program& program, const DeviceProperties& device,
                               Tf32 tf32, Guards& guards) {
  Chooser chooser(device, tf32, guards);
  return transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    const auto total = node.op == Op::Library ? chooser.own(graph, node) : std::nullopt;
    return total ? narrow(*total, node.dtype).id : graph.add(std::move(node));
  });
}

}  // namespace jitfuse::fusion
