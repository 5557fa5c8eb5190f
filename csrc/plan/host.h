#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/grad_mode.h>

#include "eager/generator.h"
#include "plan/steps.h"

namespace jitfuse {

/// Runs steps. Those that expect something say whether they have found it.
class Host {
 public:
  Host(Frame& frame, Registers& registers, c10::Device device)
      : frame_(frame), registers_(registers), device_(device) {}

  bool operator()(const step::ExpectTensor& s) const {
    return frame_[s.slot].isTensor() && TensorKind::of(frame_[s.slot].toTensor()) == s.kind;
  }

  void operator()(const step::ReadLayout& s) const {
    const at::Tensor& tensor = frame_[s.slot].toTensor();
    int64_t* next = &registers_[s.first_symbol];
    *next++ = reinterpret_cast<intptr_t>(tensor.const_data_ptr());
    next = std::copy(tensor.sizes().begin(), tensor.sizes().end(), next);
    std::copy(tensor.strides().begin(), tensor.strides().end(), next);
  }

  bool operator()(const step::ReadNumber& s) const {
    const IValue number = s.from_tensor ? item_of(frame_[s.slot].toTensor()) : frame_[s.slot];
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

  void operator()(const step::Scale& s) const {
    registers_[s.symbol] =
        step::Scale::of(registers_[s.extent], std::bit_cast<double>(registers_[s.factor]));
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
    std::ranges::sort(ranges);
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
    return std::ranges::none_of(
        s.others, [&](int other) { return frame_[other].isSameIdentity(frame_[s.slot]); });
  }

  bool operator()(const step::ExpectRewritable& s) const {
    return is_rewritable(frame_[s.slot].toTensor()) == s.rewritable;
  }

  bool operator()(const step::ExpectBareLeaf& s) const {
    return is_bare_leaf(frame_[s.slot].toTensor()) == s.bare;
  }

  bool operator()(const step::ExpectCurrentDevice& s) const {
    return c10::impl::getDeviceGuardImpl(s.device.type())->getDevice() == s.device;
  }

  bool operator()(const step::ExpectNoCapture& s) const { return !is_capturing(s.device); }

  bool operator()(const step::ExpectSettings& s) const {
    return LibrarySettings::current(device_) == s.settings;
  }

  bool operator()(const step::Unpack& s) const {
    const IValue& whole = frame_[s.slot];
    if (!whole.isList() && !whole.isTuple()) {
      return false;
    }
    const c10::ArrayRef<IValue> items = items_of(whole);
    if (items.size() != s.count) {
      return false;
    }
    std::copy(items.begin(), items.end(), frame_.begin() + s.first_result);
    return true;
  }

  bool operator()(const step::UnpackDict& s) const {
    if (!frame_[s.slot].isGenericDict() || frame_[s.slot].toGenericDict().size() != s.keys.size()) {
      return false;
    }
    int at = 0;
    for (const auto& entry : frame_[s.slot].toGenericDict()) {
      if (entry.key() != s.keys[at]) {
        return false;
      }
      frame_[s.first_result + at++] = entry.value();
    }
    return true;
  }

  void operator()(const step::ReadAttribute& s) const {
    frame_[s.result] = frame_[s.slot].toObjectRef().getSlot(s.attribute);
  }

  void operator()(const step::Replay& s) const {
    Stack stack = values(s.arguments);
    (*s.instruction)(stack);
    std::move(stack.begin(), stack.end(), frame_.begin() + s.first_result);
  }

  void operator()(const step::MakeConstant& s) const { frame_[s.result] = s.value; }

  void operator()(const step::MakeInt& s) const { frame_[s.result] = registers_[s.value]; }

  void operator()(const step::MakeList& s) const {
    frame_[s.result] = make_container(s.type, values(s.items));
  }

  void operator()(const step::Allocate& s) const {
    frame_[s.result] = at::Tensor(at::detail::empty_strided_generic(
        gather(s.sizes, registers_), gather(s.strides, registers_), allocator_of(device_), keys(),
        s.dtype));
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

  void operator()(const step::MakeView& s) const {
    const at::AutoGradMode mode(at::GradMode::is_enabled() && !s.untracked);
    const at::Tensor& base = frame_[s.base].toTensor();
    frame_[s.result] = base.as_strided(gather(s.sizes, registers_), gather(s.strides, registers_),
                                       base.storage_offset() + registers_[s.skip]);
  }

  void operator()(const step::Draw& s) const {
    const RandomState state = reserve_draws(device_, s.count);
    registers_[s.first_symbol] = state.seed;
    registers_[s.first_symbol + 1] = state.offset;
    frame_[s.result] = state.words.defined() ? IValue(state.words) : s.zeros;
  }

  void operator()(const step::Append& s) const {
    frame_[s.list].toList().push_back(frame_[s.item]);
  }

  void operator()(const step::Refill& s) const { refill(frame_[s.container], values(s.items)); }

  void operator()(const step::RequireGradient& s) const {
    frame_[s.slot].toTensor().set_requires_grad(true);
  }

  void operator()(const step::SetAttribute& s) const {
    frame_[s.owner].toObjectRef().setSlot(s.attribute, frame_[s.value]);
  }

  void operator()(const step::BumpVersion& s) const {
    for (int64_t time = 0; time < s.times; ++time) {
      frame_[s.slot].toTensor().unsafeGetTensorImpl()->bump_version();
    }
  }

  void operator()(const step::RenewView& s) const { renew_view(frame_[s.slot].toTensor()); }

 private:
  /// A traced model has hundreds of these, in the two dtypes that need no call of ATen.
  static IValue item_of(const at::Tensor& scalar) {
    return scalar.scalar_type() == at::kLong     ? IValue(*scalar.const_data_ptr<int64_t>())
           : scalar.scalar_type() == at::kDouble ? IValue(*scalar.const_data_ptr<double>())
                                                 : IValue(scalar.item());
  }

  c10::DispatchKeySet keys() const {
    return c10::DispatchKeySet(device_.is_cuda() ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU);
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

}  // namespace jitfuse
