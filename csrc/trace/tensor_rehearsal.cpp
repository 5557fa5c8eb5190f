// The part of the tensor tracer that runs an operator through ATen, and observes what it does.

#include <ATen/core/grad_mode.h>
#include <ATen/ops/result_type.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "aten/table.h"
#include "backward/autograd_node.h"
#include "eager/dtypes.h"
#include "support/warnings.h"
#include "trace/nested.h"
#include "trace/random_operators.h"
#include "trace/tensor_tracer.h"

namespace jitfuse {

using aten::supported_if;

namespace {

std::optional<DType> promoted(const Stack& arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  return dtype_of(arguments[1].isTensor() ? at::result_type(first, arguments[1].toTensor())
                                          : at::result_type(first, arguments[1].toScalar()));
}

void require_rank(int64_t rank, const RegionSettings& settings) {
  constexpr int64_t kMostAxes = 64;  // as for ATen's reductions
  if (rank > kMostAxes) {
    report_failure(Failure::limit(str("a tensor has more than ", kMostAxes, " axes")),
                   settings.current());
    throw aten::Unsupported("a tensor has too many axes", aten::Remedy::Interpret);
  }
}

bool is_argument(const at::Tensor& tensor, const Stack& arguments) {
  return std::ranges::any_of(tensors_in(arguments),
                             [&](const at::Tensor& each) { return each.is_same(tensor); });
}

/// ATen keeps the history of what has no elements, and of what has no derivative. But `cat` skips
/// an empty operand, such as a new cache or the rest of a slice, and so a plan may make such views.
bool is_differentiable(const Instruction& instruction, const at::Tensor& result,
                       const Stack& arguments, const Experience& experience) {
  const auto is_usable = [&](const at::Tensor& each) {
    return each.numel() > 0 ||
           (instruction.name == "aten::cat" && (each.is_view() || !each.requires_grad()));
  };
  return (result.numel() > 0 || (instruction.is_view() && !experience.cuts_empty_views)) &&
         std::ranges::all_of(tensors_in(arguments), is_usable) && has_derivative(result);
}

/// A new, dense tensor with the dtype, the sizes and the order of axes of `model`.
aten::Observed dense_like(const at::Tensor& model) {
  const aten::Observed seen = observe(model);
  aten::Observed dense{seen.dtype, seen.sizes, seen.strides};
  const std::vector<int> order = seen.order();
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    dense.strides[*axis] = stride;
    stride *= std::max<int64_t>(seen.sizes[*axis], 1);
  }
  return dense;
}

}  // namespace

void rehearse(c10::function_ref<void(Stack&)> operation, Stack& values) {
  try {
    operation(values);
  } catch (const c10::Error& error) {
    throw aten::Unsupported(std::string("it raises: ") + error.what_without_backtrace(),
                            aten::Remedy::InterpretOnce);
  } catch (const std::exception& error) {
    throw aten::Unsupported(std::string("it raises: ") + error.what(), aten::Remedy::InterpretOnce);
  }
}

/// Guards the kinds of the tensors from outside, and throws unless they can be rehearsed with.
void TensorTracer::admit(Attempt& attempt) {
  const aten::Entry& entry = *attempt.instruction.meaning.entry;
  for (const Traced& argument : attempt.arguments) {
    for (const TensorKind& kind : inputs_.kinds_in(argument)) {
      attempt.reads_outside = true;
      require_rank(kind.rank, recorder_.settings);
      if (!kind.is_plain()) {
        throw aten::Unsupported("an argument is no plain strided tensor", aten::Remedy::Interpret);
      }
      if (kind.device.is_cuda() && entry.role != aten::Entry::Role::Query) {
        adopt(kind.device);
      }
    }
  }
  Stack& given = attempt.given;
  supported_if(!entry.has_effect || !entry.has_effect([&](size_t at) {
    return is_set(given[at]) && !(given[at].isDouble() && given[at].toDouble() == 0);
  }),
               "with these arguments it has a side effect, such as a warning");
  if (!entry.writes.empty() && is_set(given[entry.writes_if])) {
    std::ranges::copy_if(entry.writes, std::back_inserter(attempt.written),
                         [&](size_t at) { return is_set(given[at]); });
  }
  supported_if(std::ranges::none_of(given, &IValue::isGenerator), "it has a generator of its own");
  supported_if(!entry.draws || std::ranges::none_of(given,
                                                    [](const IValue& each) {
                                                      return each.isDevice() &&
                                                             !each.toDevice().is_cpu() &&
                                                             !each.toDevice().is_cuda();
                                                    }),
               "it draws numbers on a device without kernels");
  inputs_.stand_ins.substitute(given);
  attempt.tracked = at::GradMode::is_enabled() && entry.role != aten::Entry::Role::Query &&
                    std::ranges::any_of(tensors_in(given), &at::Tensor::requires_grad);
  attempt.rehearsal.untracked = mode_.grad && !at::GradMode::is_enabled();
  admit_nested(attempt);
  admit_in_this_plan(attempt);
}

void TensorTracer::admit_nested(const Attempt& attempt) {
  bool& cuts = recorder_.plan.experience.cuts_nested;
  const bool is_nested = std::ranges::any_of(attempt.arguments, holds_nested);
  if (is_nested && (attempt.tracked || !takes_padded(attempt.instruction))) {
    cuts = true;
    throw aten::Unsupported("", aten::Remedy::TraceAgain);
  }
  const std::string& name = attempt.instruction.name;
  supported_if(name != "aten::_nested_tensor_from_mask" || !(cuts || attempt.tracked),
               "its nested result is used in a way that has no lowering");
  supported_if(name != "aten::to_padded_tensor" || is_nested, "its argument is not nested");
}

/// Under `no_grad`, a write changes a tensor's values but not its history.
void TensorTracer::admit_in_this_plan(const Attempt& attempt) {
  for (const size_t at : attempt.written) {
    if (attempt.rehearsal.untracked && attempt.given[at].toTensor().requires_grad()) {
      throw aten::Unsupported("it writes to a tensor with a history while grad mode is off",
                              aten::Remedy::NewPlan);
    }
  }
}

void TensorTracer::run(const Attempt& attempt, bool as_twin, Stack& values) {
  const Instruction& instruction = attempt.instruction;
  rehearse(
      [&](Stack& stack) {
        if (attempt.generator) {
          run_privately(instruction, as_twin, *attempt.generator, stack);
        } else if (!rehearse_padded(instruction, stack)) {
          as_twin ? instruction.meaning.twin(stack) : instruction(stack);
        }
      },
      values);
}

void TensorTracer::rehearse_call(Attempt& attempt, Stack& values) {
  rehearse([&](Stack& given) { attempt.generator = generator_of(attempt.instruction, given); },
           attempt.given);
  if (attempt.generator && attempt.generator->is_cuda()) {
    adopt(*attempt.generator);
  }
  values = attempt.given;
  if (attempt.written.empty()) {
    run(attempt, /*as_twin=*/false, values);
    observe_results(attempt, values);
  } else if (attempt.instruction.meaning.written.empty()) {
    rehearse_writes(attempt, values);
    observe_results(attempt, values);
  } else {
    rehearse_twin(attempt);
    rehearse_writes(attempt, values);
    const at::Tensor& target = values[0].toTensor();
    attempt.rehearsal.results[0].requires_grad = attempt.tracked && target.requires_grad();
    attempt.is_atens =
        attempt.tracked &&
        !is_differentiable(attempt.instruction, target, attempt.given, recorder_.plan.experience);
  }
}

void TensorTracer::rehearse_twin(Attempt& attempt) {
  const Meaning& meaning = attempt.instruction.meaning;
  Stack targets;
  for (const size_t at : meaning.written) {
    targets.push_back(attempt.given[at]);
  }
  observe_results(attempt, targets);
  supported_if(!attempt.rehearsal.on_host, "it writes to a CPU tensor");
  attempt.rehearsal.in_place = meaning.in_place;
  if (meaning.in_place && meaning.entry->keeps_first) {
    attempt.rehearsal.results = {dense_like(targets[0].toTensor())};
    return;
  }
  Stack twin(attempt.given.begin(),
             attempt.given.end() - (meaning.in_place ? 0 : std::ssize(targets)));
  {
    // Autocast leaves the writing forms alone.
    const c10::impl::ExcludeDispatchKeyGuard plain(c10::autocast_dispatch_keyset);
    run(attempt, /*as_twin=*/true, twin);
  }
  for (size_t at = 0; at < targets.size(); ++at) {
    const at::Tensor& result = twin[at].toTensor();
    const at::Tensor& target = targets[at].toTensor();
    if (result.sizes() != target.sizes() && (meaning.in_place || target.numel() > 0)) {
      throw aten::Unsupported("its target has another shape than its result",
                              aten::Remedy::InterpretOnce);
    }
    inputs_.look(attempt.arguments[meaning.written[at]]);  // which guards whether it is empty
    // `out` would be resized, or could choose the dtype to compute in.
    supported_if(result.sizes() == target.sizes() && result.device() == target.device() &&
                     (meaning.in_place || result.dtype() == target.dtype()),
                 "`out` has another shape, dtype or device than the result");
    attempt.rehearsal.results[at] = observe(result);
  }
}

void TensorTracer::rehearse_writes(const Attempt& attempt, Stack& values) {
  std::vector<aten::Observed> before;
  for (const size_t at : attempt.written) {
    before.push_back(observe(attempt.given[at].toTensor()));
  }
  rehearse(
      [&](Stack& stack) {
        for (const size_t at : attempt.written) {
          inputs_.stand_ins.prepare_write(stack[at].toTensor(), attempt.instruction.schema->name(),
                                          stack);
        }
      },
      values);
  run(attempt, /*as_twin=*/false, values);
  for (size_t at = 0; at < before.size(); ++at) {
    supported_if(attempt.given[attempt.written[at]].toTensor().strides() == before[at].strides,
                 "it changes the strides of its target");
  }
}

void TensorTracer::observe_results(Attempt& attempt, const Stack& results) {
  aten::Rehearsal& rehearsal = attempt.rehearsal;
  std::vector<at::Tensor> tensors = tensors_in(results);
  if (attempt.instruction.role == Role::Lowered) {
    std::erase_if(tensors, [](const at::Tensor& each) { return !each.defined(); });
  }
  rehearsal.on_host = !tensors.empty() && tensors[0].is_cpu() && is_on_host(attempt);
  if (tensors.empty() && attempt.instruction.meaning.entry->role != aten::Entry::Role::Query &&
      attempt.given[0].isTensor() && can_fuse(attempt.given[0].toTensor().device())) {
    adopt(attempt.given[0].toTensor().device());  // a count, or `unbind` of an empty axis
  }
  for (const at::Tensor& result : tensors) {
    require_rank(result.dim(), recorder_.settings);
    const bool fusible = rehearsal.on_host || can_fuse(result.device());
    if (!fusible && attempt.reads_outside && !sees_device_ && !device_) {
      throw aten::Unsupported("its tensors are not on a GPU", aten::Remedy::Interpret);
    }
    TensorKind kind = TensorKind::of(result);
    kind.keys = kind.keys.remove(c10::DispatchKey::Negative);  // of `z.conj().imag`
    supported_if(fusible && kind.is_plain(), "its result is no plain tensor on the GPU");
    if (mode_.grad && result.requires_grad() && !is_argument(result, attempt.given) &&
        !(rehearsal.untracked && result.is_view())) {
      supported_if(attempt.tracked && !rehearsal.on_host,
                   "its result is a new leaf of autograd's graph");
      attempt.is_atens =
          attempt.is_atens ||
          !is_differentiable(attempt.instruction, result, attempt.given, recorder_.plan.experience);
    }
    if (!rehearsal.on_host) {
      adopt(result.device());
      supported_if(result.device() == device_, "its result is on another device");
    }
    inputs_.stand_ins.adopt(result);
    rehearsal.results.push_back(observe(result));
  }
  rehearsal.on_gpu = !rehearsal.on_host && device().is_cuda();
  rehearsal.default_dtype = dtype_of(mode_.default_dtype).value();
  rehearsal.deterministic = mode_.deterministic;
  rehearsal.fills_empty = mode_.fills_empty;
  rehearsal.promoted = [&given = attempt.given] { return promoted(given); };
}

bool TensorTracer::is_on_host(const Attempt& attempt) {
  // The emulator treats CPU tensors as a device's, except those that stand for sizes.
  bool wanted = !mode_.emulating || is_beside_gpu() ||
                attempt.instruction.name.starts_with("prim::NumToTensor");
  for (size_t at = 0; at < attempt.arguments.size(); ++at) {
    if (tensors_in({attempt.given[at]}).empty()) {
      continue;
    }
    const bool is_list = attempt.given[at].isList();
    const Results items = is_list ? std::get<ListRef>(inputs_.look(attempt.arguments[at]))->items
                                  : Results{attempt.arguments[at]};
    for (size_t item = 0; item < items.size(); ++item) {
      const IValue& value = is_list ? attempt.given[at].toListRef()[item] : attempt.given[at];
      if (const auto* traced = std::get_if<TensorRef>(&items[item])) {
        if (!(*traced)->on_host) {
          return false;
        }
        wanted = true;
      } else if (value.isTensor() &&
                 !(value.toTensor().is_cpu() && value.toTensor().dim() == 0 &&
                   (is_beside_gpu() || inputs_.is_constant_tensor(items[item])))) {
        return false;
      }
    }
  }
  return wanted;
}

void TensorTracer::adopt(c10::Device device) {
  if (!device_) {
    target_ = device.is_cuda() ? &device::gpu(device.index()) : &device::emulator();
    device_ = device;
    if (is_capturing(device)) {
      throw aten::Unsupported("it has no plan yet, and the stream is being captured",
                              aten::Remedy::InterpretOnce);
    }
  }
}

}  // namespace jitfuse
