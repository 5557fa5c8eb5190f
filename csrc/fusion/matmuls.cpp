#include "fusion/matmuls.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "fusion/chains.h"
#include "fusion/cost_model.h"
#include "fusion/fused_forms.h"
#include "fusion/matmul_choice.h"
#include "fusion/vector_norms.h"
#include "fusion/windows.h"
#include "ir/library.h"
#include "ir/simplify.h"
#include "schedule/domain.h"

namespace jitfuse::fusion {
namespace {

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

/// For each node, whether a kernel of ours computes with it or with a view of it.
std::vector<bool> read_by_math(const ir::Graph& graph) {
  std::vector<bool> read(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::Library && graph[id].op != Op::Reindex) {
      std::ranges::for_each(graph[id].operands,
                            [&](Id each) { read[source_of(graph, each)] = true; });
    }
  }
  return read;
}

/// For each node, whether it is read only element by element and in its own order, by math that
/// needs no reduction. A kernel that makes it can then do that math too.
std::vector<bool> flows_on(const ir::Graph& graph, const std::vector<bool>& in_memory) {
  std::vector<bool> flows(graph.size(), true);
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    const bool ends = node.op == Op::Library || in_memory[id];
    for (const Id operand : node.operands) {
      const bool keeps_count = product(node.shape) == product(graph[operand].shape) &&
                               !schedule::is_collective(node) && node.op != Op::Gather;
      flows[operand] =
          flows[operand] && (node.op == Op::Library || (keeps_count && (ends || flows[id])));
    }
  }
  return flows;
}

class Chooser {
 public:
  Chooser(const DeviceProperties& device, Tf32 tf32, Guards& guards)
      : device_(device), tf32_(tf32), guards_(guards) {}

  /// The step's result in its compute type, unless the library is faster.
  std::optional<Value> own(ir::Graph& graph, const ir::Node& node, Setting setting) {
    setting.tf32 = tf32_.matmuls;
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
      return with_bias(convolution->groups == 1 ? convolve(*convolution, a, b, node.shape, setting)
                                                : as_stencil(*convolution, a, b, node.shape),
                       node);
    }
    if (const auto* attention = std::get_if<ir::Attention>(&node.library->routine.kind)) {
      return attention->backends ? std::nullopt : attend(graph, *attention, node);
    }
    return with_bias(is_matmul(node) ? multiply(a, b, setting) : std::nullopt, node);
  }

  /// With a bias, ATen takes kernels of cuBLASLt that are up to 1.8 times slower in float32 and
  /// float64. A kernel of ours that reads the result adds it for nothing, or for
  /// one more write if the sum is needed `in_memory` too.
  std::optional<Value> with_own_bias(ir::Graph& graph, ir::Node node, bool in_memory,
                                     bool has_reader) {
    // From these on, the difference pays for that write, and for a kernel of its own.
    constexpr int64_t kLongK = 96;
    constexpr int64_t kVeryLongK = 512;
    const Value a{&graph, node.operands[0]};
    const Value b{&graph, node.operands[1]};
    const int64_t k = guards_.hint(a.shape().back());
    const bool pays = !in_memory ||
                      (has_reader && k >= (node.dtype == DType::F64 ? kLongK : kVeryLongK)) ||
                      (node.dtype == DType::F64 && k >= kVeryLongK);
    if (!pays || is_reduced(node.dtype)) {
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

  std::optional<Value> multiply(Value a, Value b, Setting setting) {
    const bool is_layer = continues_chain(a, b, device_, guards_);
    if (a.shape().back() == 1 || (b.shape().back() == 1 && !is_layer) || a.shape().end()[-2] == 1) {
      return as_sum(a, b, guards_);
    }
    if (is_layer) {  // the library would need `a` in memory
      setting.library_extra += passing(a.shape(), a.dtype());
    }
    setting.tf32 = setting.tf32 && a.dtype() == DType::F32;
    return device_.has_async_copies() ? own_matmul(a, b, setting, device_, guards_) : std::nullopt;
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

  /// A matmul of the weight with the input's windows. Those of one element are the input itself.
  std::optional<Value> convolve(const ir::Convolution& convolution, Value x, Value weight,
                                const Shape& shape, Setting setting) {
    const auto all_are = [](const auto& values, int64_t wanted) {
      return std::ranges::all_of(values, [&](const auto& each) { return each == wanted; });
    };
    const Shape window = weight.shape();
    setting.tf32 = tf32_.convolutions && (!convolution.cudnn || convolution.cudnn->back());
    const bool is_wide = guards_.hint(window[1]) * bytes(x.dtype()) % kWidestAccess == 0;
    std::optional<Value> total;
    if (all_are(convolution.stride, 1) && all_are(convolution.padding, 0) &&
        product(std::span(window).subspan(1)) == window[1]) {
      total = multiply_windows(weight, x, shape, setting);
    } else if (!device_.has_async_copies()) {
      return std::nullopt;
    } else if (!(is_wide && has_channels_last(x, guards_) && has_channels_last(weight, guards_)) &&
               has_few_windows(x.dtype(), window, shape)) {
      Shape all = window;
      all[0] = shape[0];
      all.insert(all.end(), shape.begin() + 2, shape.end());
      setting.tf32 = false;  // at these sizes cuDNN seldom uses it
      total = multiply_windows(weight,
                               windows_of(x, convolution, all, axes_of(all)[1], window.size(), 2),
                               shape, setting);
    } else if (guards_.divisible(window[1], kWidestAccess / bytes(x.dtype()))) {
      total = multiply_in_place(convolution, x, weight, shape, setting);
    }
    return total ? std::optional(reshaped(*total, shape)) : std::nullopt;
  }

  /// cuDNN's kernels and changes of layout take longer than writing out a few windows.
  bool has_few_windows(DType dtype, const Shape& window, const Shape& shape) {
    // On tensor cores, cuDNN also changes the layout of the weight in each call.
    const int64_t scale = is_reduced(dtype) ? 8 : 1;
    const int64_t most_in_windows = scale << 18;
    const int64_t most_multiplications = scale << 25;
    const Size elements =
        shape[0] * product(std::span(window).subspan(1)) * product(std::span(shape).subspan(2));
    return !guards_.less(most_in_windows, elements) &&
           !guards_.less(most_multiplications, elements * window[0]);
  }

  std::optional<Value> multiply_windows(Value weight, Value windows, const Shape& shape,
                                        Setting setting) {
    const Shape window = weight.shape();
    const Size k = product(std::span(window).subspan(1));
    const Size places = product(std::span(shape).subspan(2));
    const Value matrix = reshaped(weight, {window[0], k});
    if (places == 1) {
      return multiply(reshaped(windows, {shape[0], k}), transposed(matrix), setting);
    }
    setting.library_extra = kConvolving;
    return multiply(broadcast(matrix, {shape[0], window[0], k}),
                    reshaped(windows, {shape[0], k, places}), setting);
  }

  /// Tensor cores need channels last. cuDNN changes the layout of operands and result, and we only
  /// that of what no kernel of ours has made.
  std::optional<Value> multiply_in_place(const ir::Convolution& convolution, Value x, Value weight,
                                         const Shape& shape, Setting setting) {
    const bool is_given = (*x.graph)[x.id].op == Op::Load;
    const double of_weight =
        has_channels_last(weight, guards_) ? 0 : passing(weight.shape(), x.dtype());
    const double of_input = has_channels_last(x, guards_) ? 0 : passing(x.shape(), x.dtype());
    setting.own_extra = of_weight + (is_given ? of_input : 0);
    // cuDNN also takes a microsecond more for so many multiply-adds on each multiprocessor.
    constexpr double kSliding = 12e6;
    const int64_t k = guards_.hint(product(weight.shape())) / guards_.hint(shape[1]);
    const auto multiplications = static_cast<double>(guards_.hint(product(shape)) * k);
    setting.library_extra = kConvolving + multiplications / (kSliding * device_.multiprocessors) +
                            of_weight + (of_input > 0 ? of_input + passing(shape, x.dtype()) : 0);
    const Value input = with_channels_last(x, guards_);
    const auto [matrix, windows] = as_factors(convolution, input, weight, shape, guards_);
    const int64_t channels = guards_.pin(weight.shape()[1]);
    const int64_t width = guards_.pin(weight.shape().back());
    const int64_t places = guards_.pin(matrix.shape().back()) / channels;
    if (device_.has_warpgroups && is_reduced(x.dtype()) &&
        !schedule::slides_of(convolution, channels, places, width).empty()) {
      setting.windows = {input, convolution, width};
    }
    return multiply(matrix, windows, setting);
  }

  double passing(const Shape& shape, DType dtype) const {
    return CostModel(device_).passing(guards_.hint(product(shape)) * bytes(dtype));
  }

  /// The microseconds by which cuDNN takes longer than cuBLAS.
  static constexpr double kConvolving = 1;

  const DeviceProperties& device_;
  Tf32 tf32_;
  Guards& guards_;
};

}  // namespace

ir::Program take_small_matmuls(const ir::Program& program, const DeviceProperties& device,
                               const Libraries& libraries, Guards& guards) {
  Chooser chooser(device, libraries.tf32, guards);
  const std::vector<bool> in_memory = needed_in_memory(program);
  const std::vector<bool> flows = flows_on(program.graph, in_memory);
  const std::vector<bool> is_read = read_by_math(program.graph);
  FusedForms forms(program, in_memory, libraries, device, guards);
  return transform(program, [&](ir::Graph& graph, Id old, ir::Node node) {
    const Setting setting{.has_epilogue = flows[old] && !in_memory[old],
                          .library_has_epilogue = forms.serves(old)};
    auto total = node.op == Op::Library ? chooser.own(graph, node, setting) : std::nullopt;
    if (!total && is_matmul(node) && node.operands.size() > 2) {
      total = chooser.with_own_bias(graph, node, in_memory[old], is_read[old]);
    }
    return forms
        .copy(old, total ? narrow(*total, node.dtype) : Value{&graph, graph.add(std::move(node))})
        .id;
  });
}

}  // namespace jitfuse::fusion
