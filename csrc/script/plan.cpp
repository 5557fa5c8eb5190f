#include "script/plan.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/core/jit_type.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/COW.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <bit>

#include "script/backend.h"
#include "script/framework.h"
#include "script/generator.h"
#include "script/reference.h"
#include "script/saved_tensors.h"
#include "script/witness.h"
#include "support/counters.h"
#include "support/error.h"
#include "support/match.h"
#include "support/scratch.h"
#include "support/warnings.h"

// Its header would bring in every operator's declaration.
namespace at::autocast {
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
}

namespace jitfuse::script {
namespace {

using c10::DispatchKey;

/// Runs steps. Each says whether its expectation was met.
class Host {
 public:
  Host(Frame& frame, Registers& registers, c10::Device device)
      : frame_(frame), registers_(registers), device_(device) {}

  bool operator()(const step::ExpectTensor& s) const {
    return frame_[s.slot].isTensor() && TensorKind::of(frame_[s.slot].toTensor()) == s.kind;
  }

  bool operator()(const step::ReadLayout& s) const {
    const at::Tensor& tensor = frame_[s.slot].toTensor();
    int64_t* next = &registers_[s.first_symbol];
    *next++ = reinterpret_cast<intptr_t>(tensor.const_data_ptr());
    next = std::copy(tensor.sizes().begin(), tensor.sizes().end(), next);
    std::copy(tensor.strides().begin(), tensor.strides().end(), next);
    return true;
  }

  bool operator()(const step::ReadNumber& s) const {
    const IValue number = s.from_tensor ? IValue(frame_[s.slot].toTensor().item()) : frame_[s.slot];
    if (s.real && number.isDouble()) {
      registers_[s.first_symbol] = std::bit_cast<int64_t>(number.toDouble());
      registers_[s.first_symbol + 1] = registers_[s.first_symbol] & INT64_MAX;
      return true;
    }
    if (s.from_tensor && number.isComplexDouble()) {
      registers_[s.first_symbol] = std::bit_cast<int64_t>(number.toComplexDouble().real());
      registers_[s.first_symbol + 1] = std::bit_cast<int64_t>(number.toComplexDouble().imag());
      return true;
    }
    if (!s.real && (number.isInt() || (s.from_tensor && number.isBool()))) {
      registers_[s.first_symbol] = number.isInt() ? number.toInt() : int64_t{number.toBool()};
      return true;
    }
    return false;
  }

  bool operator()(const step::ExpectValue& s) const {
    const IValue& value = frame_[s.slot];
    if (s.value.isBool()) {
      return value.isBool() && value.toBool() == s.value.toBool();
    }
    return s.value.isNone() ? value.isNone() : !value.isTensor() && value == s.value;
  }

  bool operator()(const step::ExpectSameTensor& s) const {
    return frame_[s.slot].isTensor() &&
           frame_[s.slot].toTensor().is_same(frame_[s.other].toTensor());
  }

  bool operator()(const step::ExpectBytes& s) const {
    const at::Tensor& tensor = frame_[s.slot].toTensor();
    return std::string_view(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()) ==
           s.bytes;
  }

  bool operator()(const step::ExpectApart& s) const {
    c10::SmallVector<std::tuple<int64_t, int64_t, bool>, 16> ranges;
    for (const auto& [slot, begin, end, written] : s.ranges) {
      if (written && is_shared_lazily(frame_[slot].toTensor())) {
        return false;
      }
      ranges.emplace_back(registers_[begin], registers_[end], written);
    }
    std::sort(ranges.begin(), ranges.end());
    int64_t used_until = 0;
    int64_t written_until = 0;
    for (const auto& [begin, end, written] : ranges) {
      if (begin < (written ? used_until : written_until)) {
        return false;
      }
      used_until = std::max(used_until, end);
      written_until = written ? end : written_until;
    }
    return true;
  }

  bool operator()(const step::ExpectDistinct& s) const {
    return std::none_of(s.others.begin(), s.others.end(),
                        [&](int other) { return frame_[other].isSameIdentity(frame_[s.slot]); });
  }

  bool operator()(const step::ExpectRewritable& s) const {
    return is_rewritable(frame_[s.slot].toTensor()) == s.rewritable;
  }

  bool operator()(const step::ExpectCurrentDevice& s) const {
    return c10::impl::getDeviceGuardImpl(s.device.type())->getDevice() == s.device;
  }

  bool operator()(const step::ExpectSettings& s) const {
    return LibrarySettings::current(device_) == s.settings;
  }

  bool operator()(const step::Unpack& s) const {
    const IValue& whole = frame_[s.slot];
    if (!whole.isList() && !whole.isTuple()) {
      return false;
    }
    const c10::ArrayRef<IValue> items =
        whole.isList() ? whole.toListRef() : whole.toTupleRef().elements().asArrayRef();
    if (items.size() != s.count) {
      return false;
    }
    std::copy(items.begin(), items.end(), frame_.begin() + s.first_result);
    return true;
  }

  bool operator()(const step::ReadAttribute& s) const {
    frame_[s.result] = frame_[s.slot].toObjectRef().getSlot(s.attribute);
    return true;
  }

  bool operator()(const step::Replay& s) const {
    Stack stack = values(s.arguments);
    s.instruction->run(stack);
    std::move(stack.begin(), stack.end(), frame_.begin() + s.first_result);
    return true;
  }

  bool operator()(const step::MakeConstant& s) const {
    frame_[s.result] = s.value;
    return true;
  }

  bool operator()(const step::MakeInt& s) const {
    frame_[s.result] = registers_[s.value];
    return true;
  }

  bool operator()(const step::MakeList& s) const {
    if (const auto* tuple = s.type->castRaw<c10::TupleType>()) {
      frame_[s.result] = tuple->name() ? c10::ivalue::Tuple::createNamed(values(s.items), s.type)
                                       : c10::ivalue::Tuple::create(values(s.items));
      return true;
    }
    if (const auto* entry = s.type->castRaw<c10::DictType>()) {
      c10::impl::GenericDict dict(entry->getKeyType(), entry->getValueType());
      for (size_t at = 0; at < s.items.size(); at += 2) {
        dict.insert_or_assign(frame_[s.items[at]], frame_[s.items[at + 1]]);
      }
      frame_[s.result] = dict;
      return true;
    }
    c10::impl::GenericList list(s.type->containedType(0));
    list.reserve(s.items.size());
    for (const int item : s.items) {
      list.push_back(frame_[item]);
    }
    frame_[s.result] = list;
    return true;
  }

  bool operator()(const step::Allocate& s) const {
    frame_[s.result] = at::Tensor(at::detail::empty_strided_generic(
        gather(s.sizes, registers_), gather(s.strides, registers_), allocator_of(device_), keys(),
        s.dtype));
    return true;
  }

  /// The same tensor, with its memory left for `TorchFramework::provide`.
  void promise(const step::Allocate& s) const {
    const Numbers sizes = gather(s.sizes, registers_);
    const Numbers strides = gather(s.strides, registers_);
    c10::Storage storage(
        c10::Storage::use_byte_size_t(),
        at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(s.dtype)),
        c10::DataPtr(nullptr, device_), allocator_of(device_), /*resizable=*/true);
    auto tensor = c10::make_intrusive<c10::TensorImpl>(std::move(storage), keys(),
                                                       c10::scalarTypeToTypeMeta(s.dtype));
    tensor->set_sizes_and_strides(c10::IntArrayRef(sizes), strides);
    frame_[s.result] = at::Tensor(std::move(tensor));
  }

  bool operator()(const step::MakeView& s) const {
    const at::Tensor& base = frame_[s.base].toTensor();
    frame_[s.result] = base.as_strided(gather(s.sizes, registers_), gather(s.strides, registers_),
                                       base.storage_offset() + registers_[s.skip]);
    return true;
  }

  void operator()(const step::Draw& s) const {
    const RandomState state = reserve_draws(device_, s.count);
    registers_[s.first_symbol] = state.seed;
    registers_[s.first_symbol + 1] = state.offset;
    frame_[s.result] = state.words.defined() ? IValue(state.words) : s.zeros;
  }

  bool operator()(const step::Append& s) const {
    frame_[s.list].toList().push_back(frame_[s.item]);
    return true;
  }

  bool operator()(const step::SetAttribute& s) const {
    frame_[s.owner].toObjectRef().setSlot(s.attribute, frame_[s.value]);
    return true;
  }

  bool operator()(const step::BumpVersion& s) const {
    for (int64_t time = 0; time < s.times; ++time) {
      frame_[s.slot].toTensor().unsafeGetTensorImpl()->bump_version();
    }
    return true;
  }

 private:
  c10::DispatchKeySet keys() const {
    return c10::DispatchKeySet(device_.is_cuda() ? DispatchKey::CUDA : DispatchKey::CPU);
  }

  Stack values(const std::vector<int>& slots) const {
    Stack stack;
    stack.reserve(slots.size());
    for (const int slot : slots) {
      stack.push_back(frame_[slot]);
    }
    return stack;
  }

  Frame& frame_;
  Registers& registers_;
  c10::Device device_;
};

/// Lets a recomputation pass the checks that its forward has. What it saves is all that matters of
/// it, and its history is never used.
class Imitator {
 public:
  Imitator(const Host& host, Frame& frame, const Registers& model, Plan::Copies& copies)
      : host_(host), frame_(frame), model_(model), copies_(copies) {}

  bool operator()(const auto& s) const { return host_(s); }

  bool operator()(const step::ReadLayout& s) const {
    const at::Tensor tensor = frame_[s.slot].toTensor();
    const c10::IntArrayRef sizes(model_.data() + s.first_symbol + 1, tensor.dim());
    const c10::IntArrayRef strides(sizes.end(), tensor.dim());
    if (tensor.sizes() == sizes && tensor.strides() != strides) {
      const at::Tensor copy = restrided(tensor, strides, tensor.options());
      copies_.emplace_back(tensor, copy, copy._version());
      frame_[s.slot] = copy;
    }
    return host_(s);
  }
  bool operator()(const step::ExpectSameTensor& /*s*/) const { return true; }
  bool operator()(const step::ExpectRewritable& /*s*/) const { return true; }
  bool operator()(const step::ExpectSettings& /*s*/) const { return true; }

 private:
  Host host_;
  Frame& frame_;
  const Registers& model_;
  Plan::Copies& copies_;
};

}  // namespace

bool Mode::sees_each_operator() {
  return !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_);
}

Mode Mode::current(bool emulating) {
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
              script::saves_as_eager()};
}

TensorKind TensorKind::of(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return {{}, c10::ScalarType::Undefined, c10::kCPU, 0, false, false};
  }
  const bool tracked = tensor.unsafeGetTensorImpl()->autograd_meta() != nullptr;
  return {tensor.key_set(),
          tensor.scalar_type(),
          tensor.device(),
          tensor.dim(),
          tracked && tensor.requires_grad(),
          tracked && tensor._fw_grad(0).defined()};
}

bool TensorKind::is_plain() const {
  constexpr c10::DispatchKeySet kPlain{DispatchKey::CPU,
                                       DispatchKey::CUDA,
                                       DispatchKey::AutogradCPU,
                                       DispatchKey::AutogradCUDA,
                                       DispatchKey::AutocastCPU,
                                       DispatchKey::AutocastCUDA,
                                       DispatchKey::ADInplaceOrView,
                                       DispatchKey::Conjugate};
  return !keys.empty() && kPlain.isSupersetOf(keys) && !has_tangent;
}

bool is_shared_lazily(const at::Tensor& tensor) {
  return c10::impl::cow::is_cow_data_ptr(tensor.storage().data_ptr());
}

bool is_rewritable(const at::Tensor& tensor) {
  return !tensor.is_view() && !(tensor.requires_grad() && tensor.is_leaf());
}

c10::Allocator* allocator_of(c10::Device device) {
  return device.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                          : c10::GetCPUAllocator();
}

void* current_stream(c10::Device device) {
  return device.is_cpu()
             ? nullptr
             : c10::impl::getDeviceGuardImpl(device.type())->getStream(device).native_handle();
}

bool is_capturing(c10::Device device) {
  return device.is_cuda() && runtime::gpu(device.index()).is_capturing(current_stream(device));
}

runtime::Partition partition_for(c10::Device device, const runtime::Target& target,
                                 const ir::Program& program, const schedule::History& history,
                                 ir::Guards& guards) {
  return runtime::partition(program, target.properties(), LibrarySettings::current(device).tf32,
                            history, guards);
}

void Plan::adopt(std::optional<runtime::Partition> whole, const ir::Program& program,
                 const ir::Guards& guards, runtime::Target& target,
                 const schedule::History& history) {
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
      if (!std::visit(checker, check.step)) {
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

void Plan::run(Frame& frame, Registers& registers) {
  RECORD_FUNCTION("jitfuse::plan", c10::ArrayRef<const IValue>());
  const Host host(frame, registers, device);
  if (const auto& witness = Witness::current()) {
    witness->runs(*this);
  }
  c10::OptionalDeviceGuard on_device;
  if (!allocations.empty() || buffers > 0) {
    on_device.reset_device(device);
  }
  Scratch<void*> scratch;
  std::vector<void*>& pointers = *scratch;
  pointers.resize(buffers);
  for (const auto& [buffer, address] : addresses) {
    pointers[buffer] = std::bit_cast<void*>(registers[address]);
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
    // Views get their history from the lineage, as the other results do.
    const c10::impl::ExcludeDispatchKeyGuard untracked(
        lineage.nodes.empty() ? c10::DispatchKeySet() : c10::autograd_dispatch_keyset);
    for (const Step& step : assembly) {
      std::visit(host, step);
    }
  }
  if (draw) {
    if (kernels) {  // the interpreter can take over only while the generator has not moved
      kernels->prepare(registers, sizes.registers(), current_stream(device),
                       Witness::current().get(), waits());
    }
    host(*draw);
    if (buffers > 0) {
      pointers[draw->buffer] = frame[draw->result].toTensor().mutable_data_ptr();
    }
  }
  compute(frame, registers, pointers);
  for (const Step& step : effects) {
    std::visit(host, step);
  }
}

// A recomputation has to save and draw as its forward has.
bool Plan::waits() const {
  return !compiles_in_background() || Witness::current() || draw ||
         at::SavedTensorDefaultHooks::get_hooks(/*ignore_is_tracing=*/true);
}

void Plan::compute(Frame& frame, Registers& registers, std::span<void*> pointers) {
  TorchFramework framework(*this, frame);
  std::optional<std::string> obstacle;
  try {
    if (kernels && !(spare && failed)) {
      kernels->run(registers, sizes.registers(), pointers, framework, current_stream(device),
                   Witness::current().get(), waits());
      return;
    }
  } catch (const Failure& failure) {
    if (!spare) {
      throw;
    }
    report_failure(failure);
    if (dynamic_cast<const Obstacle*>(&failure) == nullptr) {
      failed = true;
    }
    obstacle = failure.what();
  }
  if (!spare) {
    return;
  }
  count(Counter::fallbacks);
  if (keeps_reasons()) {
    note_reason("a fallback in backward: " + obstacle.value_or("it has no kernels that work"));
  }
  for (const step::Allocate& allocation : allocations) {
    pointers[allocation.buffer] = framework.provide(allocation.buffer);
  }
  run_with_aten(*spare, registers, pointers, device);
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
}

}  // namespace jitfuse::script
