#include "eager/routines.h"

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_convolution.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/cudnn_convolution_add_relu.h>
#include <ATen/ops/cudnn_convolution_relu.h>
#include <ATen/ops/empty_permuted.h>
#include <c10/util/env.h>

#include "support/hash.h"
#include "support/match.h"

namespace jitfuse {
namespace {

at::Tensor multiply(const Tensors& in) {
  return in.size() > 2     ? at::addmm(in[2], in[0], in[1])
         : in[0].dim() > 2 ? in[0].bmm(in[1])
                           : in[0].mm(in[1]);
}

at::Tensor convolve(const ir::Convolution& c, const Tensors& in) {
  const auto bias = in.size() > 2 ? std::optional(in[2].flatten()) : std::nullopt;
  if (c.rectifies && in[0].is_cuda()) {
    return in.size() > 3 ? at::cudnn_convolution_add_relu(in[0], in[1], in[3], 1, bias, c.stride,
                                                          c.padding, c.dilation, c.groups)
                         : at::cudnn_convolution_relu(in[0], in[1], bias, c.stride, c.padding,
                                                      c.dilation, c.groups);
  }
  if (c.rectifies) {  // as they do, it rounds once
    const auto wide = [&](size_t at) { return in[at].to(at::kFloat); };
    const at::Tensor total =
        at::convolution(wide(0), wide(1), wide(2).flatten(), c.stride, c.padding, c.dilation, false,
                        c.output_padding, c.groups);
    return (in.size() > 3 ? total.add(in[3]) : total).relu().to(in[0].scalar_type());
  }
  if (c.cudnn) {
    const auto [benchmark, deterministic, enabled, tf32] = *c.cudnn;
    return at::_convolution(in[0], in[1], bias, c.stride, c.padding, c.dilation, c.transposed,
                            c.output_padding, c.groups, benchmark, deterministic, enabled, tf32);
  }
  return at::convolution(in[0], in[1], bias, c.stride, c.padding, c.dilation, c.transposed,
                         c.output_padding, c.groups);
}

Tensors convolve_backward(const ir::Convolution& c, const Tensors& in, const Wanted& wanted) {
  auto [of_input, of_weight, of_bias] = at::convolution_backward(
      in[0], in[1], in[2], std::nullopt, c.stride, c.padding, c.dilation, c.transposed,
      c.output_padding, c.groups, {wanted.contains(0), wanted.contains(1), false});
  return {std::move(of_input), std::move(of_weight)};
}

struct Silence : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

/// A plan may give a view where eager has made a new tensor.
at::Tensor as_if_new(const at::Tensor& operand, const std::vector<int>& order) {
  constexpr uintptr_t kAlignment = 16;
  const std::vector<int64_t> axes(order.begin(), order.end());
  if (operand.permute(axes).is_contiguous() &&
      reinterpret_cast<uintptr_t>(operand.const_data_ptr()) % kAlignment == 0) {
    return operand;
  }
  return at::empty_permuted(operand.sizes(), axes, operand.options()).copy_(operand);
}

Tensors call_boxed(const ir::BoxedCall& call, Tensors operands, c10::IntArrayRef sizes) {
  for (size_t at = 0; at < call.orders.size(); ++at) {
    operands[at] = as_if_new(operands[at], call.orders[at]);
  }
  Stack stack =
      with_tensors(call.arguments, [next = operands.begin()]() mutable { return *next++; });
  if (call.size) {
    stack[call.size->at] = sizes[call.size->axis];
  }
  // The rehearsal has given its warnings. cuDNN would add one, as operands share no storage.
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  call.handle.callBoxed(stack);
  Tensors results = tensors_in(stack);
  for (at::Tensor& result : results) {  // a plan takes over their memory
    if (result.is_conj() || result.is_neg() ||
        std::ranges::any_of(operands, [&](const auto& each) { return result.is_alias_of(each); })) {
      result = result.clone();
    }
  }
  return results;
}

}  // namespace

Stack with_tensors(Stack values, const std::function<at::Tensor()>& next) {
  for (IValue& value : values) {
    if (value.isTensor()) {
      value = next();
    } else if (value.isList()) {
      c10::impl::GenericList list(value.toList().elementType());
      for (const IValue& item : value.toListRef()) {
        list.push_back(item.isTensor() ? next() : item);
      }
      value = list;
    }
  }
  return values;
}

LibrarySettings LibrarySettings::current(c10::Device device) {
  // NVIDIA's libraries read this once, and it wins over what PyTorch asks of them.
  static const bool is_forbidden = c10::utils::get_env("NVIDIA_TF32_OVERRIDE") == "0";
  at::Context& context = at::globalContext();
  const auto allows = [&](at::Float32Op op) {
    return !is_forbidden &&
           context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
  };
  // Convolutions allow TF32 by default, which those on the CPU ignore.
  const bool has_cudnn = context.userEnabledCuDNN();
  LibrarySettings settings{{.tf32 = {allows(at::Float32Op::MATMUL),
                                     device.is_cuda() && has_cudnn && allows(at::Float32Op::CONV)},
                            .fused_forms = has_cudnn && !context.deterministicCuDNN() &&
                                           !context.deterministicAlgorithms()}};
  const auto note = [&](auto... values) {
    ((settings.others = mix(settings.others, static_cast<uint64_t>(values))), ...);
  };
  note(context.userEnabledCuDNN(), context.benchmarkCuDNN(), context.deterministicCuDNN(),
       context.deterministicAlgorithms(), context.allowFP16ReductionCuBLAS(),
       context.allowBF16ReductionCuBLAS(), context.allowFP16AccumulationCuBLAS(),
       context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(),
       context.userEnabledMathSDP(), context.userEnabledCuDNNSDP());
  if (device.is_cuda()) {
    note(context.blasPreferredBackend(), allows(at::Float32Op::RNN));
  }
  for (const at::SDPBackend backend : context.sDPPriorityOrder()) {
    note(backend);
  }
  return settings;
}

Tensors run_routine(const ir::Routine& routine, const Tensors& operands, const Wanted& wanted,
                    c10::IntArrayRef sizes) {
  return match(
      routine.kind, [&](const ir::Matmul& /*plain*/) { return Tensors{multiply(operands)}; },
      [&](const ir::Convolution& c) {
        return routine.backward ? convolve_backward(c, operands, wanted)
                                : Tensors{convolve(c, operands)};
      },
      [&](const ir::Attention& a) {
        return routine.backward ? attend_backward(a, operands)
                                : attend(a, operands, wanted.contains(1));
      },
      [](const ir::Recurrence& /*ours*/) -> Tensors { fail("no library runs a recurrence"); },
      [&](const ir::Foreign& foreign) { return call_boxed(*foreign.call, operands, sizes); });
}

}  // namespace jitfuse
