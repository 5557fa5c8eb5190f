#include "eager/judge.h"

#include <ATen/core/ivalue.h>

#include <map>

#include "support/text.h"

namespace jitfuse {
namespace {

using at::Tensor;

struct Precision {
  double unit = 0;
  double relative = 0;  ///< the defaults of `torch.testing.assert_close`
  double absolute = 0;
};

Precision precision_of(at::ScalarType dtype) {
  switch (c10::toRealValueType(dtype)) {
    case at::kHalf:
      return {0x1p-11, 1e-3, 1e-5};
    case at::kBFloat16:
      return {0x1p-8, 1.6e-2, 1e-5};
    case at::kFloat:
      return {0x1p-22, 1.3e-6, 1e-5};
    case at::kDouble:
      return {0x1p-51, 1e-7, 1e-7};
    default:
      return {};
  }
}

Tensor widened(const Tensor& x) {
  return x.detach().resolve_conj().resolve_neg().to(widest_like(x.scalar_type()));
}

/// Zero where both are the same, NaN or not, and infinite where only one is NaN.
Tensor distance(const Tensor& a, const Tensor& b) {
  if (!a.is_floating_point() && !a.is_complex()) {
    return a.ne(b).to(at::kDouble);
  }
  const Tensor same = a.eq(b).logical_or_(a.isnan().logical_and_(b.isnan()));
  return a.sub(b).abs().nan_to_num_(HUGE_VAL, HUGE_VAL).masked_fill_(same, 0);
}

/// The elements of one result that are still in doubt.
class Doubt {
 public:
  Doubt(const Tensor& got, const Tensor& want) : got_(got), want_(want) {
    // In pieces, because results can be a good part of the device's memory.
    constexpr int64_t kPiece = 1 << 24;
    const Tensor ours = got.detach().reshape(-1);
    const Tensor theirs = want.detach().reshape(-1);
    for (int64_t at = 0; at < ours.numel() && !wrong_.defined(); at += kPiece) {
      if (is_far(widened(ours.slice(0, at, at + kPiece)), widened(theirs.slice(0, at, at + kPiece)),
                 0)
              .any()
              .item<bool>()) {
        wrong_ = is_far(widened(got), widened(want), 0);
      }
    }
  }

  bool remains() const { return wrong_.defined() && wrong_.any().item<bool>(); }

  void consider(const Tensor& recomputed) {
    if (!recomputed.defined() || recomputed.sizes() != got_.sizes() ||
        widest_like(recomputed.scalar_type()) != widest_like(got_.scalar_type())) {
      return;
    }
    const Tensor other = widened(recomputed);
    if (!exact_.defined()) {
      exact_ = other;
      const Tensor off = distance(widened(want_), exact_);
      worst_ = precision_of(got_.scalar_type()).unit > 0
                   ? off.masked_fill(off.isinf(), 0).max().item<double>()
                   : 0;
    }
    wrong_.logical_and_(
        is_far(widened(got_), exact_, distance(other, exact_).add_(worst_).mul_(3)));
  }

  std::string describe() const {
    const Tensor off =
        distance(widened(got_), widened(want_)).masked_fill_(wrong_.logical_not(), -1).flatten();
    const auto at = off.argmax().item<int64_t>();
    const auto element = [&](const Tensor& x) {
      return c10::IValue(widened(x).flatten()[at].item());
    };
    return jitfuse::str(wrong_.sum().item<int64_t>(), " of ", got_.numel(),
                        " elements differ; the worst is number ", at, ", which is ", element(got_),
                        " and should be ", element(want_));
  }

 private:
  template <class Slack>
  Tensor is_far(const Tensor& a, const Tensor& b, const Slack& slack) const {
    const Precision precision = precision_of(got_.scalar_type());
    const Tensor off = distance(a, b);
    if (precision.unit == 0) {
      return off.gt(slack);
    }
    return off.gt(
        b.abs().nan_to_num_(0, 0, 0).mul_(precision.relative).add_(precision.absolute).add_(slack));
  }

  Tensor got_;
  Tensor want_;
  Tensor wrong_;
  Tensor exact_;
  double worst_ = 0;
};

}  // namespace

std::optional<Difference> find_difference(const std::vector<Tensor>& got,
                                          const std::vector<Tensor>& want,
                                          const Recomputation& recompute) {
  constexpr int kTrials = 12;
  std::map<size_t, Doubt> doubts;
  for (size_t at = 0; at < got.size(); ++at) {
    if (got[at].sizes() != want[at].sizes() || got[at].dtype() != want[at].dtype()) {
      return Difference{
          at, jitfuse::str("it is a ", got[at].toString(), " of ", got[at].sizes(),
                           ", and should be a ", want[at].toString(), " of ", want[at].sizes())};
    }
    if (Doubt doubt(got[at], want[at]); doubt.remains()) {
      doubts.emplace(at, std::move(doubt));
    }
  }
  for (int trial = 0; trial <= kTrials && !doubts.empty(); ++trial) {
    const std::vector<Tensor> others = recompute(trial);
    for (auto& [at, doubt] : doubts) {
      doubt.consider(others.size() == got.size() ? others[at] : Tensor());
    }
    std::erase_if(doubts, [](const auto& each) { return !each.second.remains(); });
  }
  if (doubts.empty()) {
    return std::nullopt;
  }
  return Difference{doubts.begin()->first, doubts.begin()->second.describe()};
}

Tensor disturbed(const Tensor& x, at::ScalarType precision, at::Generator& generator) {
  const double unit = precision_of(precision).unit;
  return unit == 0 ? x
                   : x.mul(x.new_empty(x.sizes(), at::kDouble)
                               .uniform_(1 - 2 * unit, 1 + 2 * unit, generator))
                         .to(x.scalar_type());
}

at::ScalarType widest_like(at::ScalarType dtype) {
  return c10::isComplexType(dtype)    ? at::kComplexDouble
         : c10::isFloatingType(dtype) ? at::kDouble
                                      : dtype;
}

}  // namespace jitfuse
