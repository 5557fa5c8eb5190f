// Backward needs the log-sum-exp of the scores, which only the operators of the single backends
// give. Forward asks PyTorch which backend it would take, and backward takes the same.

#include <ATen/SDPBackend.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <cmath>

#include "eager/routines.h"

namespace jitfuse {
namespace {

using at::SDPBackend;
using at::Tensor;

/// `x` with its rows lengthened to a multiple of `unit`.
Tensor padded(const Tensor& x, int64_t unit) {
  return x.size(-1) % unit == 0 ? x : at::constant_pad_nd(x, {0, unit - x.size(-1) % unit});
}

/// `x`, which is [batch, head, position, width], as it lies in [batch, position, head, width].
Tensor with_heads_inside(const Tensor& x) { return x.transpose(1, 2).contiguous().transpose(1, 2); }

class Problem {
 public:
  Problem(const ir::Attention& attention, c10::ArrayRef<Tensor> operands)
      : causal_(attention.causal),
        scale_(attention.scale),
        backends_(*attention.backends),
        q_(operands[0]),
        k_(operands[1]),
        v_(operands[2]) {
    if (operands.size() > 3) {
      mask_ = operands[3].scalar_type() != at::kBool
                  ? operands[3]
                  : q_.new_zeros(operands[3].sizes())
                        .masked_fill_(operands[3].logical_not(), -HUGE_VAL);
    }
  }

  Tensors forward() const {
    switch (choose_backend()) {
      case SDPBackend::cudnn_attention: {
        const auto all = at::_scaled_dot_product_cudnn_attention(q_, k_, v_, mask_, true, 0,
                                                                 causal_, false, scale_);
        return {std::get<0>(all), std::get<1>(all).flatten(2)};
      }
      case SDPBackend::flash_attention: {
        const auto all =
            at::_scaled_dot_product_flash_attention(q_, k_, v_, 0, causal_, false, scale_);
        return {std::get<0>(all), std::get<1>(all)};
      }
      case SDPBackend::efficient_attention: {
        const auto all = at::_scaled_dot_product_efficient_attention(
            q_, k_, v_, mask_ ? std::optional(aligned_mask()) : std::nullopt, true, 0, causal_,
            scale_);
        return {std::get<0>(all), std::get<1>(all).narrow(2, 0, q_.size(2))};
      }
      default: {
        const Tensor all = scores();
        Tensor sums = all.logsumexp(-1);
        sums.masked_fill_(sums.isneginf(), 0);  // a row that is all masked gives zeros
        return {all.sub(sums.unsqueeze(-1)).exp().matmul(wide(v_)).to(q_.dtype()), sums};
      }
    }
  }

  Tensors backward(const Tensor& gradient, const Tensor& result, const Tensor& sums) const {
    const Tensor g = gradient.stride(-1) == 1 ? gradient : gradient.contiguous();
    const Tensor seed = q_.new_empty({}, at::kLong);  // which only dropout reads
    const int64_t queries = q_.size(2);
    const int64_t keys = k_.size(2);
    const auto first_three = [](const auto& all) {
      return Tensors{std::get<0>(all), std::get<1>(all), std::get<2>(all)};
    };
    switch (chosen_backend()) {
      case SDPBackend::cudnn_attention:
        // PyTorch caches cuDNN's backward by the layouts of query, key and value alone, and reuses
        // it wrongly for a result or a gradient in another. So ours have one layout for each of the
        // query's, and a dropout of minus zero keeps our entries apart from eager's.
        return first_three(at::_scaled_dot_product_cudnn_attention_backward(
            with_heads_inside(g), q_, k_, v_, like_query(result), sums.unsqueeze(-1), seed, seed,
            mask_.value_or(Tensor()), {}, {}, queries, keys, -0.0, causal_, scale_));
      case SDPBackend::flash_attention:
        return first_three(at::_scaled_dot_product_flash_attention_backward(
            g, q_, k_, v_, result, sums, {}, {}, queries, keys, 0, causal_,
            q_.new_empty({2}, at::kUInt64), seed, scale_));
      case SDPBackend::efficient_attention: {
        // Its 16-bit kernels ignore the result's strides, and take it to lie as forward leaves it.
        constexpr int64_t kQueriesOfBlock = 32;
        return first_three(at::_scaled_dot_product_efficient_attention_backward(
            g, q_, k_, v_, aligned_mask(), with_heads_inside(result), padded(sums, kQueriesOfBlock),
            seed, seed, 0, {true, true, true, false}, causal_, scale_));
      }
      default: {
        const Tensor weights = scores().sub(sums.unsqueeze(-1)).exp();
        const Tensor of_weights = wide(g).matmul(wide(v_).mT());
        const Tensor of_scores =
            weights.mul(of_weights.sub(weights.mul(of_weights).sum(-1, true))).mul(scale());
        return {of_scores.matmul(wide(k_)).to(q_.dtype()),
                of_scores.mT().matmul(wide(q_)).to(q_.dtype()),
                weights.mT().matmul(wide(g)).to(q_.dtype())};
      }
    }
  }

 private:
  static Tensor wide(const Tensor& x) { return x.to(at::kFloat); }
  double scale() const { return scale_.value_or(1 / std::sqrt(q_.size(-1))); }

  std::array<int64_t, 4> sizes() const { return {q_.size(0), q_.size(1), q_.size(2), k_.size(2)}; }

  SDPBackend choose_backend() const {
    // Some backends have a forward for shapes for which they have no backward.
    const at::AutoGradMode training(true);
    const auto backend =
        static_cast<int>(q_.is_cuda() ? at::_fused_sdp_choice(q_.alias().set_requires_grad(true),
                                                              k_, v_, mask_, 0, causal_, scale_)
                                      : static_cast<int64_t>(SDPBackend::math));
    const std::lock_guard lock(backends_.mutex);
    backends_.usual = backends_.usual.value_or(backend);
    if (backend != backends_.usual) {
      backends_.others[sizes()] = backend;
    }
    return static_cast<SDPBackend>(backend);
  }

  SDPBackend chosen_backend() const {
    const std::lock_guard lock(backends_.mutex);
    const auto other = backends_.others.find(sizes());
    return static_cast<SDPBackend>(
        other != backends_.others.end()
            ? other->second
            : backends_.usual.value_or(static_cast<int>(SDPBackend::math)));
  }

  Tensor like_query(const Tensor& x) const {
    std::array<int64_t, 4> order{0, 1, 2, 3};
    std::stable_sort(order.begin(), order.end() - 1,
                     [&](int64_t a, int64_t b) { return q_.stride(a) > q_.stride(b); });
    return x.permute(order).contiguous().movedim({0, 1, 2, 3}, order);
  }

  Tensor aligned_mask() const {
    constexpr int64_t kAlignment = 8;
    if (!mask_) {
      return {};
    }
    const int64_t keys = k_.size(2);
    const Tensor rows = mask_->expand({-1, -1, -1, keys}).clone(at::MemoryFormat::Contiguous);
    return padded(rows, kAlignment)
        .narrow(3, 0, keys)
        .expand({q_.size(0), q_.size(1), q_.size(2), keys});
  }

  Tensor scores() const {
    Tensor all = wide(q_).matmul(wide(k_).mT()).mul_(scale());
    if (causal_) {
      all.masked_fill_(all.new_ones({q_.size(2), k_.size(2)}, at::kBool).triu(1), -HUGE_VAL);
    }
    return mask_ ? all.add_(*mask_) : all;
  }

  bool causal_;
  std::optional<double> scale_;
  ir::AttentionBackends& backends_;
  Tensor q_;
  Tensor k_;
  Tensor v_;
  std::optional<Tensor> mask_;  ///< to add to the scores
};

}  // namespace

Tensors attend(const ir::Attention& attention, const Tensors& operands, bool for_backward) {
  if (for_backward) {
    return Problem(attention, operands).forward();
  }
  return {at::scaled_dot_product_attention(
      operands[0], operands[1], operands[2],
      operands.size() > 3 ? std::optional(operands[3]) : std::nullopt, 0, attention.causal,
      attention.scale, attention.grouped)};
}

Tensors attend_backward(const ir::Attention& attention, const Tensors& operands) {
  return Problem(attention, c10::ArrayRef(operands).slice(3))
      .backward(operands[0], operands[1], operands[2]);
}

}  // namespace jitfuse
