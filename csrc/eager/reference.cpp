#include "eager/reference.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/strides.h>

#include <bit>

#include "eager/dtypes.h"
#include "eager/generator.h"
#include "eager/judge.h"
#include "eager/routines.h"
#include "ir/recurrence.h"
#include "support/error.h"

namespace jitfuse {
namespace {

using at::Tensor;

constexpr int64_t kLow32 = 0xFFFFFFFF;

/// ATen has no arithmetic on uint32, so those are held in an int64.
at::ScalarType held_type(DType dtype) {
  return dtype == DType::U32 ? at::kLong : scalar_type_of(compute_type(dtype));
}

Tensor rounded_to_tf32(const Tensor& x) {
  constexpr int kDropped = 1 << 13;
  return x.contiguous()
      .view(at::kInt)
      .add(kDropped / 2)
      .bitwise_and(-kDropped)
      .view(at::kFloat)
      .where(x.isfinite(), x);
}

/// The ATen operator, with its overload, that a pointwise primitive is.
std::string aten_name(Op op) {
  static const std::map<Op, std::string> names{{Op::Not, "bitwise_not"},
                                               {Op::And, "bitwise_and.Tensor"},
                                               {Op::Or, "bitwise_or.Tensor"},
                                               {Op::Xor, "bitwise_xor.Tensor"},
                                               {Op::Shl, "bitwise_left_shift.Tensor"},
                                               {Op::Shr, "bitwise_right_shift.Tensor"},
                                               {Op::Mul, "mul.Tensor"},
                                               {Op::FastExp, "exp"},
                                               {Op::FastTanh, "tanh"},
                                               {Op::FastDiv, "div.Tensor"},
                                               {Op::Fmod, "fmod.Tensor"},
                                               {Op::Pow, "pow.Tensor_Tensor"},
                                               {Op::CopySign, "copysign.Tensor"},

                                               {Op::Ldexp, "ldexp.Tensor"},
                                               {Op::Min, "minimum"},
                                               {Op::Max, "maximum"},
                                               {Op::Eq, "eq.Tensor"},
                                               {Op::Ne, "ne.Tensor"},
                                               {Op::Lt, "lt.Tensor"},
                                               {Op::Le, "le.Tensor"},
                                               {Op::Where, "where.self"},
                                               {Op::Erfcx, "special_erfcx"},
                                               {Op::Ndtri, "special_ndtri"},
                                               {Op::I1, "special_i1"},
                                               {Op::ScaledI0, "special_i0e"},
                                               {Op::ScaledI1, "special_i1e"},
                                               {Op::K0, "special_modified_bessel_k0"},
                                               {Op::K1, "special_modified_bessel_k1"},
                                               {Op::ScaledK0, "special_scaled_modified_bessel_k0"},
                                               {Op::ScaledK1, "special_scaled_modified_bessel_k1"},
                                               {Op::J0, "special_bessel_j0"},
                                               {Op::J1, "special_bessel_j1"},
                                               {Op::Y0, "special_bessel_y0"},
                                               {Op::Y1, "special_bessel_y1"},
                                               {Op::Zeta, "special_zeta"},
                                               {Op::GammaP, "igamma"},
                                               {Op::GammaQ, "igammac"},
                                               {Op::Laguerre, "special_laguerre_polynomial_l"},
                                               {Op::Legendre, "special_legendre_polynomial_p"}};
  const auto found = names.find(op);
  return found != names.end() ? found->second : info(op).name;
}

Tensor call(const std::string& name, const Tensors& operands) {
  const size_t dot = std::min(name.find('.'), name.size());
  const std::string overload = name.substr(std::min(dot + 1, name.size()));
  Stack stack(operands.begin(), operands.end());
  c10::Dispatcher::singleton()
      .findSchemaOrThrow(("aten::" + name.substr(0, dot)).c_str(), overload.c_str())
      .callBoxed(stack);
  return stack[0].toTensor();
}

/// As `philox_word` in codegen/device/random.cuh.
Tensor philox_word(const Tensors& in) {
  const auto low = [](const Tensor& x) { return x.bitwise_and(kLow32); };
  const auto high = [&](const Tensor& x) { return low(x.bitwise_right_shift(32)); };
  Tensors key{low(in[0]), high(in[0])};
  Tensors block{low(in[1]), high(in[1]), low(in[2]), high(in[2])};
  for (int round = 0; round < 10; ++round) {
    const Tensor first = block[0].mul(int64_t{0xD2511F53});
    const Tensor second = block[2].mul(int64_t{0xCD9E8D57});
    block = {high(second).bitwise_xor(block[1]).bitwise_xor(key[0]), low(second),
             high(first).bitwise_xor(block[3]).bitwise_xor(key[1]), low(first)};
    key = {low(key[0].add(int64_t{0x9E3779B9})), low(key[1].add(int64_t{0xBB67AE85}))};
  }
  Tensor word = block[0];
  for (int which = 1; which < 4; ++which) {
    word = at::where(in[3].eq(which), block[which], word);
  }
  return word;
}

Tensor pointwise(const ir::Node& node, const Tensors& in) {
  switch (node.op) {
    case Op::Widen:
    case Op::Narrow:
    case Op::Exact:
      return in[0];
    case Op::Cast:
      return node.dtype == DType::U32
                 ? in[0].to(at::kLong).bitwise_and(kLow32)
                 : in[0].to(scalar_type_of(node.dtype)).to(held_type(node.dtype));
    case Op::Bits:
      return in[0].to(at::kFloat).contiguous().view(at::kInt).to(at::kLong).bitwise_and(kLow32);
    case Op::Add:
      return in[0].add(in[1]);
    case Op::Sub:
      return in[0].sub(in[1]);
    case Op::Div:
      return is_floating(node.dtype) ? in[0].div(in[1]) : in[0].div(in[1], "trunc");
    case Op::NextAfter:
      return in[0].to(held_type(node.dtype)).nextafter(in[1].to(held_type(node.dtype)));
    case Op::Fma:
      return in[2].addcmul(in[0], in[1]);
    case Op::Logb:
      return std::get<1>(in[0].frexp()).sub(1).to(in[0].dtype());
    case Op::Trigamma:
      return in[0].polygamma(1);
    case Op::Hermite:
      return at::where(in[2].eq(2), call("special_hermite_polynomial_h", {in[0], in[1]}),
                       call("special_hermite_polynomial_he", {in[0], in[1]}));
    case Op::Chebyshev: {  // each kind is a combination of two of the second kind
      const auto lower = [&](int by) {
        return call("special_chebyshev_polynomial_u", {in[0], in[1].trunc().sub(by)});
      };
      return at::where(in[1].trunc().eq(0), 1, in[2].mul(lower(1)).sub(lower(2)));
    }
    case Op::Philox:
      return philox_word(in);
    default:
      return call(aten_name(node.op), in);
  }
}

Tensor reduction(Op op, const Tensor& x, const std::vector<int>& reduced) {
  const std::vector<int64_t> axes(reduced.begin(), reduced.end());
  switch (op) {
    case Op::Sum:
      return x.sum(axes, /*keepdim=*/true, x.scalar_type());
    case Op::Amax:
      return x.amax(axes, /*keepdim=*/true);
    case Op::Amin:
      return x.amin(axes, /*keepdim=*/true);
    case Op::Deviation:
      return x.sub(x.mean(axes, /*keepdim=*/true)).square().sum(axes, /*keepdim=*/true);
    default:
      Tensor product = x;
      for (const int64_t axis : axes) {
        product = product.prod(axis, /*keepdim=*/true, x.scalar_type());
      }
      return product;
  }
}

/// While one lives, ATen's operators record nothing and keep their dtypes.
struct Exactly {
  c10::InferenceMode versioned{false};
  at::NoGradGuard untracked;
  c10::impl::ExcludeDispatchKeyGuard uncast{c10::autocast_dispatch_keyset};
};

class Reference {
 public:
  Reference(const ir::Program& program, std::span<const int64_t> symbols,
            std::function<Tensor(int)> memory, c10::Device device, std::optional<int> trial)
      : program_(program),
        graph_(program.graph),
        symbols_(symbols),
        memory_(std::move(memory)),
        options_(device),
        trial_(trial) {
    if (trial.value_or(0) > 0) {
      noise_ = private_generator(device, *trial);
    }
  }

  /// The value of each store, by its buffer.
  std::map<int, Tensor> results() {
    compute();
    std::map<int, Tensor> all;
    for (const ir::Store& store : program_.stores) {
      all[store.buffer] = values_[store.value];
    }
    return all;
  }

  /// Makes the stores, and says whether they could have had only one outcome.
  bool run() {
    is_determined_ = true;
    compute();
    for (const ir::Store& store : program_.stores) {
      const ir::Layout layout = layout_of(graph_, store);
      const ir::Node& node = graph_[store.value];
      const Tensor& value = values_[store.value];
      Tensor whole = memory_(store.buffer);
      if (puts(node.op)) {
        const Tensor place = places(node, numbers(layout.strides)).add(number(layout.offset));
        whole.copy_(scattered(whole.to(value.dtype()), node.op, place, value));
      } else {
        whole.as_strided(value.sizes(), numbers(layout.strides), number(layout.offset))
            .copy_(value);
      }
    }
    return is_determined_;
  }

 private:
  void compute() {
    const std::vector<bool> live = live_nodes(program_);
    std::vector<int> uses = count_uses(program_);
    values_.resize(graph_.size());
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!live[id]) {
        continue;
      }
      values_[id] = in_trial(graph_[id], evaluate(graph_[id])).expand(numbers(graph_[id].shape));
      for (const Id operand : graph_[id].operands) {
        if (!puts(graph_[id].op) && --uses[operand] == 0) {
          values_[operand].reset();
        }
      }
    }
  }

  Tensor in_trial(const ir::Node& node, const Tensor& value) {
    if (!trial_) {
      return value;
    }
    const Tensor wide = value.to(widest_like(value.scalar_type()));
    const bool rounds = info(node.op).cost > 0 && !node.operands.empty() && !puts(node.op);
    const at::ScalarType precision = node.op == Op::FastTanh ? at::kHalf : held_type(node.dtype);
    return noise_ && rounds ? disturbed(wide, precision, *noise_) : wide;
  }
  int64_t number(const Size& size) const { return ir::evaluate(size, symbols_); }

  std::vector<int64_t> numbers(const std::vector<Size>& sizes) const {
    std::vector<int64_t> all(sizes.size());
    std::ranges::transform(sizes, all.begin(), [&](const Size& size) { return number(size); });
    return all;
  }

  Tensor scalar(ir::Number value, DType dtype) const {
    const at::Scalar held = std::visit([](auto each) { return at::Scalar(each); }, value);
    return at::full({}, held, options_.dtype(is_floating(dtype) ? at::kDouble : at::kLong))
        .to(held_type(dtype));
  }

  /// The value of `size` at each element of something with so many axes. It broadcasts to that.
  Tensor index(const Size& size, size_t rank) const {
    Tensor sum = scalar(int64_t{0}, DType::I64);
    for (const ir::Term& term : size.terms()) {
      Tensor product = scalar(term.coefficient, DType::I64);
      for (const ir::Atom& factor : term.factors) {
        product = product.mul(index(factor, rank));
      }
      sum = sum.add(product);
    }
    return sum;
  }

  Tensor index(const ir::Atom& atom, size_t rank) const {
    if (!atom->on_device) {
      return scalar(number(Size(atom)), DType::I64);
    }
    if (atom->kind == ir::Atom::Kind::Variable) {
      std::vector<int64_t> shape(rank, 1);
      shape[atom->id] = -1;
      return at::arange(number(atom->bound), options_.dtype(at::kLong)).view(shape);
    }
    const Tensor a = index(atom->operand, rank);
    const Tensor b = index(atom->bound, rank);
    return atom->kind == ir::Atom::Kind::Minimum    ? a.minimum(b)
           : atom->kind == ir::Atom::Kind::Quotient ? a.div(b, "floor")
                                                    : a.remainder(b);
  }

  /// Where in memory with these `strides` each element of a Reindex, a Gather or a Put is.
  Tensor places(const ir::Node& node, c10::IntArrayRef strides) const {
    Tensor place = at::zeros(numbers(node.shape), options_.dtype(at::kLong));
    auto data = node.operands.begin() + 1;
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const bool is_data = node.op != Op::Reindex && is_indexed(node, axis);
      place = place.add(is_data ? values_[*data++] : index(node.indices[axis], node.shape.size()),
                        strides[axis]);
    }
    return place;
  }

  Tensor scattered(const Tensor& base, Op put, const Tensor& places, const Tensor& source) {
    static const std::map<Op, const char*> kinds{
        {Op::PutSum, "sum"}, {Op::PutProd, "prod"}, {Op::PutAmax, "amax"}, {Op::PutAmin, "amin"}};
    const Tensor place = places.flatten();
    const Tensor values = source.flatten();
    if (put != Op::Put) {
      return base.flatten().scatter_reduce(0, place, values, kinds.at(put)).view(base.sizes());
    }
    const Tensor result = base.flatten().scatter(0, place, values);
    is_determined_ = is_determined_ &&
                     result.take(place).eq(values).logical_or_(values.isnan()).all().item<bool>();
    return result.view(base.sizes());
  }

  /// As a kernel gives it to the cores, which a trial does not imitate.
  Tensor as_factor(const ir::Node& matmul, const Tensor& x) const {
    if (trial_) {
      return x;
    }
    return matmul.has(ir::Rounding::Tf32)
               ? rounded_to_tf32(x)
               : x.to(scalar_type_of(graph_[matmul.operands[0]].dtype)).to(x.dtype());
  }

  Tensor multiplied(const ir::Node& node, const Tensor& a, const Tensor& b) const {
    if (node.indices.empty()) {
      return a.matmul(b);
    }
    const int64_t length = number(node.indices[0]);
    const int64_t parts = number(node.indices[1]);
    const auto in_parts = [&](const Tensor& x) {
      return at::constant_pad_nd(x, {0, parts * length - x.size(-1)})
          .unflatten(-1, {parts, length})
          .transpose(-3, -2);
    };
    return in_parts(a).matmul(in_parts(b.mT()).mT()).reshape(numbers(node.shape));
  }

  Tensor attended(const ir::Node& node, const Tensors& in) const {
    const Tensor scores = in[0].add(in[2].matmul(in[3]), std::get<double>(node.constant));
    const Tensor top = scores.amax(-1, /*keepdim=*/true);
    const Tensor weights = scores.sub(top.masked_fill(top.eq(-HUGE_VAL), 0)).exp();
    const Tensor total = weights.sum(-1, /*keepdim=*/true);
    const Tensor rounded =
        trial_ ? weights
               : weights.to(scalar_type_of(graph_[node.operands[1]].dtype)).to(weights.dtype());
    return rounded.matmul(in[1]).mul(total.reciprocal().masked_fill(total.eq(0), 0));
  }

  Tensor recur(const ir::Recurrence& recurrence, const ir::Node& result, Tensors in) const {
    using Role = ir::Recurrence::Role;
    const std::vector<ir::Store>& stores = recurrence.step->stores;
    const ir::Store& wanted = stores[recurrence.states() + result.result()];
    Tensors items(number(recurrence.steps));
    int64_t time = 0;
    const auto memory = [&](int at) {
      return recurrence.roles[at] == Role::Sequence ? in[at][time] : in[at];
    };
    for (int64_t step = 0; step < std::ssize(items); ++step) {
      time = recurrence.reversed ? std::ssize(items) - 1 - step : step;
      auto values =
          Reference(*recurrence.step, symbols_, memory, options_.device(), trial_).results();
      for (size_t at = 0, state = 0; at < in.size(); ++at) {
        in[at] = recurrence.roles[at] == Role::State ? values[stores[state++].buffer] : in[at];
      }
      items[time] = values[wanted.buffer];
    }
    return result.shape.size() > wanted.order.size() ? at::stack(items) : items[time];
  }

  Tensor evaluate(const ir::Node& node) {
    Tensors in;
    for (const Id operand : node.operands) {
      in.push_back(values_[operand]);
    }
    switch (node.op) {
      case Op::Constant:
        return scalar(node.constant, node.dtype);
      case Op::Argument: {
        const int64_t word = number(node.indices[0]);
        return scalar(is_floating(node.dtype) ? ir::Number(std::bit_cast<double>(word)) : word,
                      node.dtype);
      }
      case Op::Index:
        return index(node.indices[0], node.shape.size());
      case Op::Load:
        return memory_(node.buffer())
            .take(index(node.indices[0], node.shape.size()))
            .to(held_type(node.dtype));
      case Op::Reindex:
      case Op::Gather:
        if (node.constant == ir::kCountsDown) {  // threads come in any order
          is_determined_ = false;
          return scalar(int64_t{0}, node.dtype);
        }
        return in[0].take(places(node, c10::contiguous_strides(in[0].sizes())));
      case Op::Concat:
        return at::cat(in, node.axis());
      case Op::Scatter:
        return scattered(in[0], graph_[node.operands[1]].op,
                         places(graph_[node.operands[1]], c10::contiguous_strides(in[0].sizes())),
                         in[1]);
      case Op::Matmul:
        if (attends(node)) {
          return attended(node, in);
        }
        return multiplied(node, as_factor(node, in[0]), as_factor(node, in[1]));
      case Op::Library: {
        if (const ir::Recurrence* recurrence = recurrence_of(node)) {
          return recur(*recurrence, node, std::move(in));
        }
        Wanted wanted;
        wanted.insert(node.result());
        for (size_t at = 0; at < in.size(); ++at) {
          in[at] = in[at].to(scalar_type_of(graph_[node.operands[at]].dtype)).contiguous();
        }
        return run_routine(node.library->routine, in, wanted, numbers(node.shape))[node.result()]
            .to(held_type(node.dtype));
      }
      case Op::CumSum:
        return in[0].cumsum(node.axis(), in[0].scalar_type());
      default:
        break;
    }
    if (puts(node.op)) {
      return in[0];
    }
    return reduces(node.op) ? reduction(node.op, in[0], reduced_axes(graph_, node))
                            : pointwise(node, in);
  }

  const ir::Program& program_;
  const ir::Graph& graph_;
  std::span<const int64_t> symbols_;
  std::function<Tensor(int)> memory_;  ///< gives the elements of a buffer
  at::TensorOptions options_;
  std::optional<int> trial_;
  std::optional<at::Generator> noise_;
  Tensors values_;
  bool is_determined_ = false;  ///< only `run` asks
};

}  // namespace

Tensor tensor_at(void* address, int64_t length, DType dtype, c10::Device device) {
  return at::for_blob(address, {length})
      .options(at::TensorOptions(device).dtype(scalar_type_of(dtype)))
      .target_device(device)
      .make_tensor();
}

bool run_with_aten(const ir::Program& program, std::span<const int64_t> symbols,
                   std::span<void* const> buffers, c10::Device device, std::optional<int> trial) {
  const Exactly exactly;
  const auto memory = [&](int buffer) {
    const ir::Buffer& described = program.buffers[buffer];
    return tensor_at(buffers[buffer], evaluate(described.length, symbols), described.dtype, device);
  };
  return Reference(program, symbols, memory, device, trial).run();
}

std::map<int, Tensor> evaluate_with_aten(const ir::Program& program,
                                         std::span<const int64_t> symbols,
                                         const std::map<int, Tensor>& buffers, c10::Device device) {
  const Exactly exactly;
  return Reference(
             program, symbols, [&](int buffer) { return buffers.at(buffer); }, device, std::nullopt)
      .results();
}

Tensor in_memory_order(const Tensor& tensor) {
  if (TensorKind::of(tensor).is_plain()) {
    return tensor.as_strided({span_of(tensor)}, {1});
  }
  const std::vector<int> order =
      aten::Observed{.sizes = tensor.sizes().vec(), .strides = tensor.strides().vec()}.order();
  return tensor.permute(std::vector<int64_t>(order.begin(), order.end())).reshape(-1);
}

}  // namespace jitfuse
