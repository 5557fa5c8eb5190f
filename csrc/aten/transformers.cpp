// The fast paths of `nn.MultiheadAttention` and `nn.TransformerEncoder`, which have no gradients.

#include <cmath>

#include "aten/contraction.h"
#include "aten/elementary.h"
#include "aten/reshaping.h"
#include "aten/statistics.h"
#include "aten/table.h"
#include "ir/library.h"

namespace jitfuse::aten {
namespace {

/// Attention of `[batch, position, features]`, with its projections.
class MultiHead {
 public:
  /// The arguments from `first` on are the width, the heads, and two weights with their biases.
  MultiHead(Call& call, size_t first) : call_(call), first_(first) {
    supported_if(call.tensor(0)->rank() == 3 && !call.tensor(0)->observed.empty() &&
                     is_floating(call.dtype()),
                 "its input is empty, or is no batch of floats");
    for (const size_t at : {size_t{0}, first + 2, first + 4}) {
      supported_if(call.tensor(at)->observed.dtype == call.dtype(), "its operands differ in dtype");
    }
    call.guards().require_equal(call.tensor(0)->sizes[2], width_);
    call.require_shape({first + 2}, {3 * width_, width_});
    call.require_shape({first + 4}, {width_, width_});
    sizes_ = call.guards().resolve(call.tensor(0)->sizes);
  }

  /// Takes the mask among the arguments. All that is not 0 in it is hidden.
  void hide(size_t mask_at, size_t type_at) {
    enum MaskType : uint8_t { Square, Padding, Full };
    if (!call_.has(mask_at)) {
      return;
    }
    supported_if(call_.has(type_at), "its mask has no type");
    const int64_t type = call_.integer(type_at);
    const Size& batch = sizes_[0];
    const Size& length = sizes_[1];
    call_.require_shape({mask_at}, type == Square    ? Shape{length, length}
                                   : type == Padding ? Shape{batch, length}
                                                     : Shape{batch, heads_, length, length});
    const Value shown = eq(widen(call_.elements(mask_at)), 0);
    shown_ = type == Square    ? broadcast(shown, {1, 1, length, length})
             : type == Padding ? reshaped(shown, {batch, 1, 1, length})
                               : shown;
    has_nans_ = true;
  }

  void show_only(Value rows) {
    shown_ = reshaped(broadcast(rows, {sizes_[0], sizes_[1]}), {sizes_[0], 1, 1, sizes_[1]});
  }

  /// Query, key and value. One input gives all three in one matmul.
  std::array<Value, 3> project(const std::array<Value, 3>& inputs) const {
    const Value weight = call_.elements(first_ + 2);
    const Value bias = call_.elements(first_ + 3);
    const bool is_self = inputs[0].id == inputs[1].id && inputs[1].id == inputs[2].id;
    std::array<Value, 3> parts;
    for (int at = 0; at < 3; ++at) {
      const auto own = [&](Value x, int axis) { return sliced(x, axis, at * width_, width_); };
      const Value part =
          is_self ? own(dense_layer(inputs[0], weight, bias, call_.guards()), 2)
                  : dense_layer(inputs[at], own(weight, 0), own(bias, 0), call_.guards());
      parts[at] = permuted(
          reshaped(narrow(part, call_.dtype()), {sizes_[0], sizes_[1], heads_, width_ / heads_}),
          {0, 2, 1, 3});
    }
    return parts;
  }

  Value weights(const std::array<Value, 3>& parts) const {
    const Value scores = widen(matmul(parts[0], transposed(parts[1]))) / std::sqrt(width_ / heads_);
    return softmax(shown_ ? where(broadcast(*shown_, scores.shape()), scores, -HUGE_VAL) : scores,
                   {3});
  }

  Value mixed_by(Value weights, Value values) const {
    return merged(widen(matmul(narrow(weights, call_.dtype()), values)));
  }

  Value mixed(const std::array<Value, 3>& parts) const {
    if (call_.dtype() == DType::F64 && has_nans_) {
      return mixed_by(weights(parts), parts[2]);
    }
    std::vector<Value> operands(parts.begin(), parts.end());
    if (shown_) {
      // ATen would turn bools into this in each layer.
      const Value zero = constant(*shown_->graph, 0.0, compute_type(call_.dtype()));
      operands.push_back(narrow(where(*shown_, zero, -HUGE_VAL), call_.dtype()));
    }
    const Shape shape = parts[0].shape();
    const Value result =
        widen(library_result({{ir::Attention{}}, {0, 2, 1, 3}}, 0, operands, shape, call_.dtype()));
    // Attention's kernels give zeros for a row that sees nothing, and this operator gives NaN.
    return merged(has_nans_ ? where(broadcast(amax(*shown_, {3}), shape), result, NAN) : result);
  }

 private:
  Value merged(Value by_head) const {
    return dense_layer(reshaped(permuted(by_head, {0, 2, 1, 3}), sizes_),
                       call_.elements(first_ + 4), call_.elements(first_ + 5), call_.guards());
  }

  Call& call_;
  size_t first_;
  int64_t width_ = call_.integer(first_);
  int64_t heads_ = call_.integer(first_ + 1);
  Shape sizes_;
  std::optional<Value> shown_;
  bool has_nans_ = false;
};

Traced multi_head_attention(Call& call) {
  call.require_shape({1, 2}, call.tensor(0)->sizes);
  MultiHead heads(call, 3);
  heads.hide(9, 12);
  const auto parts = heads.project({call.elements(0), call.elements(1), call.elements(2)});
  if (!call.flag(10)) {
    return list_of(
        std::vector<Traced>{call.fresh(heads.mixed(parts)), call.rehearsal().undefined()});
  }
  const Value weights = heads.weights(parts);
  const TensorRef result = call.fresh(heads.mixed_by(weights, parts[2]));
  return list_of(
      std::vector{result, call.fresh(call.flag(11) ? drop(mean(weights, {1}), {1}) : weights)});
}

TensorRef as_nested(const TensorRef& padded, std::optional<Value> rows) {
  Tensor result = *padded;
  result.nested_rows = rows;
  return std::make_shared<Tensor>(std::move(result));
}

Traced encoder_layer(Call& call) {
  const std::optional<Value> rows = call.tensor(0)->nested_rows;
  supported_if(!rows || !call.has(18), "a nested input has a mask too");
  MultiHead heads(call, 1);
  call.require_shape({10, 11, 12, 13, 17}, {call.tensor(0)->sizes[2]});
  rows ? heads.show_only(*rows) : heads.hide(18, 19);
  const auto norm = [&](Value x, size_t weight_at) {
    const auto term = [&](size_t at) { return broadcast(widen(call.elements(at)), x.shape()); };
    return multiply_add(standardize(x, {2}, call.precise(9)), term(weight_at), term(weight_at + 1));
  };
  const auto attend = [&](Value x) { return heads.mixed(heads.project({x, x, x})); };
  const auto feed_forward = [&](Value x) {
    const Value inner = dense_layer(x, call.elements(14), call.elements(15), call.guards());
    // On a GPU, ATen takes the GELU of cuBLAS.
    const Value active = !call.flag(7)   ? relu(inner)
                         : call.on_gpu() ? tanh_gelu(inner, is_reduced(call.dtype()))
                                         : exact_gelu(inner);
    return dense_layer(active, call.elements(16), call.elements(17), call.guards());
  };
  const auto block = [&](Value x, const auto& work, size_t norm_at) {
    return call.flag(8) ? x + work(norm(x, norm_at)) : norm(x + work(x), norm_at);
  };
  const Value attended = block(widen(call.elements(0)), attend, 10);
  return as_nested(call.fresh(block(attended, feed_forward, 12)), rows);
}

/// Argument 1, guarded to have an element for each row of argument 0.
Value row_mask(Call& call) {
  supported_if(!call.tensor(0)->observed.empty(), "its input is empty");
  call.require_shape({1}, {call.tensor(0)->sizes[0], call.tensor(0)->sizes[1]});
  return call.elements(1);
}

/// In each batch item, as many rows from the first on as `mask` has.
Value leading_rows(Value mask) {
  const Shape shape = mask.shape();
  return index_value(*mask.graph, shape, axes_of(shape)[1]) < broadcast(total(mask, {1}), shape);
}

Value filled_outside(Value rows, Value x, ir::Operand fill) {
  return where(broadcast(insert_axis(rows, 2), x.shape()), widen(x), fill);
}

Traced nest(Call& call) {
  supported_if(!call.flag(2), "it checks its mask on the host");
  const Value rows = leading_rows(row_mask(call));
  // A NaN among the padding would get through attention.
  return as_nested(call.fresh(filled_outside(rows, call.elements(0), 0)), rows);
}

Traced pad_again(Call& call) {
  const TensorRef& nested = call.tensor(0);
  const auto equal = [&](const Size& a, const Size& b) { return call.guards().equal(a, b); };
  supported_if(call.has(2) && std::ranges::equal(call.sizes(2), nested->sizes, equal),
               "it pads to other sizes than the input had");
  return call.fresh(filled_outside(nested->nested_rows.value(), call.elements(0), call.checked(1)));
}

Traced is_left_aligned(Call& call) {
  const Value mask = row_mask(call);
  const auto misplaced = [&] { return drop(total(mask ^ leading_rows(mask), {0, 1}), {0, 1}); };
  if (const auto& assume_zero = call.rehearsal().assume_zero) {
    assume_zero(misplaced());
    return true;
  }
  return call.guards().equal(call.read_count(call.tensor(1), Question::Misplaced, misplaced), 0);
}

}  // namespace

void define_transformers(Table& table) {
  table.define("_native_multi_head_attention", multi_head_attention);
  table.define("_transformer_encoder_layer_fwd", encoder_layer);
  table.define("_nested_tensor_from_mask", nest);
  table.define("to_padded_tensor", pad_again);
  table.define("_nested_tensor_from_mask_left_aligned", is_left_aligned);
}

}  // namespace jitfuse::aten
