#include "plan/plan.h"

#include <ATen/Context.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/core/grad_mode.h>
#include <ATen/record_function.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <bit>

#include "eager/reference.h"
#include "plan/framework.h"
#include "plan/host.h"
#include "plan/host_word.h"
#include "plan/observer.h"
#include "support/counters.h"
#include "support/error.h"
#include "support/scratch.h"
#include "support/warnings.h"

// Its header would bring in every operator's declaration.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
}

namespace jitfuse {
namespace {

/// Lets a recomputation pass the checks that its forward has. What it saves is all that matters of
/// it, and its history is never used.
class Imitator {
 public:
  Imitator(const Host& host, Frame& frame, const Registers& model, Plan::Copies& copies)
      : host_(host), frame_(frame), model_(model), copies_(copies) {}

  auto operator()(const auto& s) const { return host_(s); }

  void operator()(const step::ReadLayout& s) const {
    const at::Tensor tensor = frame_[s.slot].toTensor();
    const c10::IntArrayRef sizes(model_.data() + s.first_symbol + 1, tensor.dim());
    const c10::IntArrayRef strides(sizes.end(), tensor.dim());
    if (tensor.sizes() == sizes && tensor.strides() != strides) {
      const at::Tensor copy = restrided(tensor, strides, tensor.options());
      copies_.emplace_back(tensor, copy, copy._version());
      frame_[s.slot] = copy;
    }
    host_(s);
  }
  /// Forward may have called `requires_grad_`.
  bool operator()(step::ExpectTensor s) const {
    const IValue& value = frame_[s.slot];
    s.kind.requires_grad =
        s.kind.requires_grad || (value.isTensor() && value.toTensor().requires_grad());
    return host_(s);
  }
  bool operator()(const step::ExpectBareLeaf& /*s*/) const { return true; }
  bool operator()(const step::ExpectSameTensor& /*s*/) const { return true; }
  bool operator()(const step::ExpectRewritable& /*s*/) const { return true; }
  bool operator()(const step::ExpectSettings& /*s*/) const { return true; }

 private:
  Host host_;
  Frame& frame_;
  const Registers& model_;
  Plan::Copies& copies_;
};

/// Whether the step has found what it expects, if anything.
bool perform(const auto& host, const Step& any) {
  return std::visit(
      [&](const auto& each) {
        if constexpr (std::is_void_v<decltype(host(each))>) {
          return host(each), true;
        } else {
          return host(each);
        }
      },
      any);
}

}  // namespace

bool Mode::sees_each_operator() {
  return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_);
}

Mode Mode::current(bool emulating, const Settings& settings) {
  // The engine excludes others, which mean nothing to plain tensors.
  constexpr c10::DispatchKeySet kMeaningful =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
  const bool deterministic = at::globalContext().deterministicAlgorithms();
  return Mode{c10::impl::tls_local_dispatch_key_set().excluded_ & kMeaningful,
              c10::get_default_dtype_as_scalartype(),
              at::autocast::get_autocast_dtype(at::kCPU),
              at::autocast::get_autocast_dtype(at::kCUDA),
              at::GradMode::is_enabled(),
              deterministic,
              deterministic && at::globalContext().deterministicFillUninitializedMemory(),
              emulating,
              settings.save_as_eager};
}

void Plan::adopt(std::optional<compile::Partition> whole, const ir::Program& program,
                 const Guards& guards, device::Target& target, const schedule::History& history) {
  for (const ir::Buffer& buffer : program.buffers) {
    if (buffer.address != 0) {
      addresses.emplace_back(buffers, sizes.compute(buffer.address));
    }
    ++buffers;
  }
  if (calls_library(program)) {
    checks.insert(checks.begin(), {0, step::ExpectSettings{LibrarySettings::current(device)}});
  }
  if (whole) {
    buffers = kernels.emplace(std::move(*whole), buffers, guards, target, history, sizes).buffers();
  }
}

bool Plan::accepts(const Mode& current, Frame& frame, Registers& registers,
                   const Step** objector) const {
  return current == mode &&
         passes_checks(Host(frame, registers, device), frame, registers, objector);
}

bool Plan::imitate(const Registers& model, Frame& frame, Registers& registers,
                   Copies& copies) const {
  return passes_checks(Imitator(Host(frame, registers, device), frame, model, copies), frame,
                       registers, nullptr);
}

template <class Checker>
bool Plan::passes_checks(const Checker& checker, Frame& frame, Registers& registers,
                         const Step** objector) const {
  frame.resize(std::max(frame.size(), slots));
  registers.resize(std::max(registers.size(), sizes.registers()));
  size_t done = 0;
  try {
    for (const Check& check : checks) {
      if (!sizes.run(registers.data(), done, check.after)) {
        return false;
      }
      if (objector != nullptr) {
        *objector = &check.step;  // also if it throws
      }
      if (!perform(checker, check.step)) {
        return false;
      }
      if (objector != nullptr) {
        *objector = nullptr;
      }
      done = check.after;
    }
  } catch (const std::exception&) {
    return false;  // the rehearsal of this call will meet the same error, in its proper place
  }
  return sizes.run(registers.data(), done, sizes.length());
}

bool Plan::run(Frame& frame, Registers& registers, const Settings& settings) {
  RECORD_FUNCTION("jitfuse::plan", c10::ArrayRef<const IValue>());
  const Host host(frame, registers, device);
  Observer* const observer = Observer::current().get();
  if (observer != nullptr) {
    observer->runs(*this);
  }
  c10::OptionalDeviceGuard on_device;
  if (!allocations.empty() || buffers > 0) {
    on_device.reset_device(device);
  }
  const auto check = coefficients ? std::optional(coefficients->begin(frame)) : std::nullopt;
  // Nothing may be seen of kernels that have had the wrong coefficients.
  const bool checks_first = !is_undoable || observer != nullptr;
  if (check && checks_first && check->read() != 0) {
    throw ChangedCoefficients();
  }
  Scratch<void*> scratch;
  std::vector<void*>& pointers = *scratch;
  pointers.resize(buffers);
  for (const auto& [buffer, address] : addresses) {
    pointers[buffer] = std::bit_cast<void*>(registers[address]);
  }
  std::optional<HostWord> answer;
  if (assumed) {
    pointers[*assumed] = answer.emplace(device, observer != nullptr).place();
  }
  std::optional<HostWord> total;
  if (counted) {
    pointers[counted->buffer] = total.emplace(device, observer != nullptr).place();
  }
  // As in eager, gradients then take the place of what was saved for them.
  const bool late = is_backward && kernels && kernels->takes_outputs_late(registers);
  for (const step::Allocate& allocation : allocations) {
    if (late) {
      host.promise(allocation);
      continue;
    }
    host(allocation);
    if (allocation.buffer >= 0) {
      pointers[allocation.buffer] = frame[allocation.result].toTensor().mutable_data_ptr();
    }
  }
  if (!assembly.empty()) {
    // Views get their history from the plan's nodes, as the other results do.
    const c10::impl::ExcludeDispatchKeyGuard untracked(
        autograd_nodes.nodes.empty() ? c10::DispatchKeySet() : c10::autograd_dispatch_keyset);
    for (const Step& step : assembly) {
      perform(host, step);
    }
  }
  // A recomputation has to save and draw as its forward has.
  const bool waits = settings.compile == Settings::Ground::Foreground || observer != nullptr ||
                     draw || at::SavedTensorDefaultHooks::get_hooks(/*ignore_is_tracing=*/true);
  const runtime::Caller caller{settings, current_stream(device), observer, waits};
  if (draw) {
    if (kernels) {  // the interpreter can take over only while the generator has not moved
      kernels->prepare(registers, sizes.registers(), caller, *Scratch<const runtime::Variant*>());
    }
    host(*draw);
    if (buffers > 0) {
      pointers[draw->buffer] = frame[draw->result].toTensor().mutable_data_ptr();
    }
  }
  if (!compute(frame, registers, pointers, caller)) {
    return false;
  }
  if (check && !checks_first && check->read() != 0) {
    throw ChangedCoefficients();
  }
  if (answer && answer->read() != 0) {
    throw WrongAssumption();
  }
  for (const Step& step : effects) {
    perform(host, step);
  }
  if (counted) {
    frame[counted->slot] = total->read();
  }
  return true;
}

bool Plan::compute(Frame& frame, Registers& registers, std::span<void*> pointers,
                   const runtime::Caller& caller) {
  TorchFramework framework(*this, frame, caller.settings);
  std::optional<std::string> obstacle;
  try {
    if (kernels && !(spare && failed)) {
      if (kernels->run(registers, sizes.registers(), pointers, framework, caller)) {
        return true;
      }
      obstacle = kStillCompiling;
    }
  } catch (const Failure& failure) {
    if (!spare) {
      throw;
    }
    report_failure(failure, caller.settings);
    failed = failed || failure.is_permanent();
    obstacle = failure.what();
  }
  if (!spare) {
    return !obstacle;
  }
  count(Counter::fallbacks);
  if (keeps_reasons()) {
    note_reason("a fallback in backward: " + obstacle.value_or("it has no kernels that work"));
  }
  for (const step::Allocate& allocation : allocations) {
    pointers[allocation.buffer] = framework.provide(allocation.buffer);
  }
  run_with_aten(*spare, registers, pointers, device);
  return true;
}

void Plan::hand_over(Frame& frame) const {
  // A result may come from a slot that another result goes to.
  c10::SmallVector<IValue, 8> values;
  for (const auto& [slot, source] : results) {
    values.push_back(frame[source]);
  }
  for (const int slot : dropped) {
    frame[slot] = IValue();
  }
  for (size_t at = 0; at < results.size(); ++at) {
    frame[results[at].first] = std::move(values[at]);
  }
  if (grad_mode) {
    at::GradMode::set_enabled(*grad_mode);
  }
}

}  // namespace jitfuse
