#include "script/recorder.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/jit_type.h>

#include <bit>

#include "aten/layout.h"
#include "aten/memory.h"
#include "ir/complex.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/match.h"

namespace jitfuse::script {

using aten::Tensor;
using aten::TensorRef;
using aten::Traced;
using ir::DType;
using ir::Size;

namespace {

bool is_sequence(const IValue& value) { return value.isList() || value.isTuple(); }

c10::ArrayRef<IValue> items_of(const IValue& value) {
  return value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
}

/// Whether nothing in it can change: a tensor's contents can, and so can an object's attributes.
bool is_frozen(const IValue& value) {
  if (is_sequence(value)) {
    const auto items = items_of(value);
    return std::all_of(items.begin(), items.end(), is_frozen);
  }
  return !value.isTensor() && !value.isObject() && !value.isGenericDict();
}

}  // namespace

aten::Observed observe(const at::Tensor& tensor) {
  return {dtype_of(tensor.scalar_type()),
          tensor.sizes().vec(),
          tensor.strides().vec(),
          tensor.storage_offset(),
          storage_of(tensor),
          tensor.unsafeGetTensorImpl(),
          tensor.is_inference() ? 0 : tensor._version(),
          tensor.is_conj() || tensor.is_neg(),
          tensor.requires_grad()};
}

Recorder::Recorder(const Frame& frame, std::vector<std::string> names, const Mode& mode,
                   Experience& experience)
    : mode_(mode), experience_(experience) {
  for (size_t slot = 0; slot < names.size(); ++slot) {
    add_slot(frame[slot], slot, std::move(names[slot]));
  }
}

int Recorder::add_slot(IValue value, uint64_t source, std::string name) {
  slots_.push_back({.value = std::move(value), .source = source, .name = std::move(name)});
  return static_cast<int>(slots_.size() - 1);
}

void Recorder::check(Step step) {
  add([step = std::move(step)](ir::SizeProgram& /*sizes*/) { return step; });
}

void Recorder::add(Pending step) {
  if (finishing_) {
    epilogue_.push_back(std::move(step));
  } else {
    checks_.emplace_back(guards_.conditions().size(), std::move(step));
  }
}

/// A `source` of 0 marks a number whose changes say nothing about sizes.
Size Recorder::symbol(int64_t value, uint64_t source, std::string name) {
  bool varied = false;
  if (source != 0) {
    Experience::Number& seen = experience_.numbers.try_emplace(source, value).first->second;
    varied = seen.varied = seen.varied || seen.first != value;
  }
  history_.varied.push_back(varied);
  return guards_.symbol(value, std::move(name));
}

Traced Recorder::constant(const IValue& value) {
  if (value.isNone()) {
    return aten::None{};
  }
  if (value.isBool()) {
    return value.toBool();
  }
  if (value.isInt()) {
    return Size(value.toInt());
  }
  if (value.isDouble()) {
    return aten::Real::constant(value.toDouble());
  }
  if (value.isString()) {
    return value.toStringRef();
  }
  if (value.isComplexDouble()) {
    return std::complex<double>(value.toComplexDouble());
  }
  if (!is_frozen(value)) {
    const int slot = place_constant(value);
    slots_[slot].constant = true;
    return aten::Outside{slot};
  }
  constants_.push_back(value);
  return aten::Constant{static_cast<int>(constants_.size() - 1)};
}

bool Recorder::is_constant(const Traced& value) const {
  return match(
      value, [&](const Size& size) { return guards_.resolve(size).constant().has_value(); },
      [](const aten::Real& real) { return real.bits.constant().has_value(); },
      [&](const aten::ListRef& list) {
        return std::all_of(list->items.begin(), list->items.end(),
                           [&](const Traced& item) { return is_constant(item); });
      },
      [](const TensorRef& /*tensor*/) { return false; },
      [](aten::Outside /*slot*/) { return false; }, [](const auto& /*known*/) { return true; });
}

Traced Recorder::look(const Traced& value) {
  require_current(value);
  if (const auto* outside = std::get_if<aten::Outside>(&value)) {
    std::optional<Traced>& seen = slots_[outside->slot].seen;
    if (!seen) {
      seen = open(outside->slot);
    }
    return *seen;
  }
  const auto* known = std::get_if<aten::Constant>(&value);
  if (known == nullptr || !is_sequence(constants_[known->number])) {
    return value;
  }
  const IValue whole = constants_[known->number];
  auto list = std::make_shared<aten::List>();
  for (const IValue& item : items_of(whole)) {
    list->items.push_back(constant(item));
  }
  return list;
}

Traced Recorder::look_deep(const Traced& value) {
  Traced seen = look(value);
  if (const auto* list = std::get_if<aten::ListRef>(&seen)) {
    auto copy = std::make_shared<aten::List>(**list);
    for (Traced& item : copy->items) {
      item = look_deep(item);
    }
    return copy;
  }
  return seen;
}

std::vector<TensorKind> Recorder::kinds_in(const Traced& value) {
  const auto* outside = std::get_if<aten::Outside>(&value);
  if (outside != nullptr && slots_[outside->slot].value.isTensor()) {
    return {guard_kind(outside->slot)};
  }
  std::vector<TensorKind> kinds;
  const Traced seen = look(value);
  if (const auto* list = std::get_if<aten::ListRef>(&seen)) {
    for (const Traced& item : (*list)->items) {
      for (const TensorKind& kind : kinds_in(item)) {
        kinds.push_back(kind);
      }
    }
  }
  return kinds;
}

TensorKind Recorder::guard_kind(int slot) {
  const TensorKind kind = TensorKind::of(slots_[slot].value.toTensor());
  if (!std::exchange(slots_[slot].kind_guarded, true)) {
    check(step::ExpectTensor{slot, kind});
  }
  return kind;
}

Traced Recorder::open(int slot) {
  const IValue& value = slots_[slot].value;
  if (value.isTensor()) {
    return open_tensor(slot);
  }
  if (value.isInt() || value.isDouble()) {
    return open_number(slot, value, /*from_tensor=*/false);
  }
  if (is_sequence(value)) {
    return open_list(slot);
  }
  aten::supported_if(value.isNone() || value.isBool() || value.isString() || value.isDevice() ||
                         value.isComplexDouble(),
                     "an argument is of a type that lowerings do not take");
  check(step::ExpectValue{slot, value});
  return constant(value);
}

Traced Recorder::open_number(int slot, const IValue& number, bool from_tensor) {
  check(step::ReadNumber{slot, static_cast<int>(guards_.symbols().size()), number.isDouble(),
                         from_tensor});
  if (!number.isDouble()) {
    return symbol(number.isInt() ? number.toInt() : int64_t{number.toBool()},
                  mix(slots_[slot].source, 1), slots_[slot].name);
  }
  const auto bits = std::bit_cast<int64_t>(number.toDouble());
  const std::string& name = slots_[slot].name;
  aten::Real real{number.toDouble(), symbol(bits, 0, "bits(" + name + ")"),
                  symbol(bits & INT64_MAX, 0, "bits(abs(" + name + "))")};
  real_slots_.emplace(real.bits, slot);
  return real;
}

Traced Recorder::open_list(int slot) {
  const auto items = items_of(slots_[slot].value);
  check(step::Unpack{slot, static_cast<int>(slots_.size()), items.size()});
  auto list = std::make_shared<aten::List>();
  for (const IValue& item : items) {
    list->items.emplace_back(
        aten::Outside{add_slot(item, mix(slots_[slot].source, list->items.size()),
                               str(slots_[slot].name, '[', list->items.size(), ']'))});
    slots_.back().constant = slots_[slot].constant;
  }
  return list;
}

TensorRef Recorder::open_tensor(int slot) {
  aten::supported_if(guard_kind(slot).is_plain(), "an operand is no plain strided tensor");
  const at::Tensor& real = slots_[slot].value.toTensor();
  if (const auto twin = opened_.find(real.unsafeGetTensorImpl()); twin != opened_.end()) {
    check(step::ExpectSameTensor{slot, twin->second->slot});
    return twin->second;
  }
  const bool is_variable = mode_.grad && real.requires_grad();
  aten::supported_if(
      !is_variable || (!real.is_conj() && dtype_of(real.scalar_type())),
      "an operand that requires a gradient is lazily conjugated, or has a dtype that kernels lack");
  Tensor tensor{
      .kind = Tensor::Kind::Given, .slot = slot, .observed = observe(stand_ins_.of(real))};
  check(step::ReadLayout{slot, static_cast<int>(guards_.symbols().size())});
  const std::string& name = slots_[slot].name;
  const Size address =
      symbol(reinterpret_cast<intptr_t>(real.const_data_ptr()), 0, name + ".data_ptr()");
  std::vector<Size> sizes;
  std::vector<Size> strides;
  for (const int64_t size : real.sizes()) {
    sizes.push_back(symbol(size, mix(mix(slots_[slot].source, real.dim()), sizes.size()),
                           name + ".size(" + std::to_string(sizes.size()) + ")"));
    history_.unsettled = history_.unsettled || history_.varied.back();
  }
  for (const int64_t stride : real.strides()) {
    strides.push_back(symbol(stride, 0, name + ".stride(" + std::to_string(strides.size()) + ")"));
  }
  describe_given(tensor, sizes, strides, guards_);

  Size length = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    length = length + (tensor.sizes[axis] - 1) * tensor.strides[axis];
  }
  if (const auto dtype = tensor.observed.dtype) {
    hold(tensor, graph(), static_cast<int>(program_.buffers.size()), address);
    program_.buffers.push_back({*dtype, length, address});
    if (is_variable && !tensor.observed.empty()) {
      make_variable(tensor, guards_);
      has_variables_ = true;
    }
  }
  if (tensor.memory && real.is_conj()) {
    look_through(
        tensor, std::make_shared<const Tensor>(tensor),
        {ir::conj, [](ir::Value /*old*/, ir::Value z) { return conj(z); }, /*converts=*/true});
  }
  auto opened = std::make_shared<const Tensor>(std::move(tensor));
  if (opened->memory) {
    const Size end = address + (real.numel() > 0 ? length * real.element_size() : 0);
    const Input input{opened, address, end, {guards_.hint(address), guards_.hint(end)}};
    for (const size_t written : claimed_) {
      require_apart(inputs_[written], input);
    }
    input_numbers_[opened->memory.get()] = inputs_.size();
    inputs_.push_back(input);
  }
  return opened_[real.unsafeGetTensorImpl()] = opened;
}

ir::Value Recorder::read_item(int slot, const IValue& item, DType dtype) {
  if (item.isComplexDouble()) {
    check(step::ReadNumber{slot, static_cast<int>(guards_.symbols().size()), true, true});
    const auto part = [&](double value) {
      return argument(graph(), symbol(std::bit_cast<int64_t>(value), 0), part_type(dtype));
    };
    const ir::Value first = part(item.toComplexDouble().real());
    return ir::complex(first, part(item.toComplexDouble().imag()));
  }
  const Traced number = open_number(slot, item, /*from_tensor=*/true);
  return narrow(is_floating(dtype)
                    ? argument(graph(), std::get<aten::Real>(number).bits, compute_type(dtype))
                    : argument(graph(), std::get<Size>(number), DType::I64),
                dtype);
}

Traced Recorder::read_scalar(const Traced& tensor) {
  const int number = std::get<aten::Outside>(tensor).slot;
  Slot& slot = slots_[number];
  if (!slot.scalar) {
    const at::Tensor& real = slot.value.toTensor();
    Tensor scalar{.kind = Tensor::Kind::Given,
                  .on_host = true,
                  .slot = number,
                  .observed = observe(stand_ins_.of(real))};
    const auto dtype = scalar.observed.dtype;
    aten::supported_if(dtype && *dtype != DType::U64 && !(mode_.grad && real.requires_grad()),
                       "a CPU scalar requires a gradient, or has a dtype that kernels lack");
    hold(scalar, read_item(number, real.item(), *dtype));
    slot.scalar = std::make_shared<const Tensor>(std::move(scalar));
  }
  return *slot.scalar;
}

bool Recorder::is_constant_tensor(const Traced& value) const {
  const auto* outside = std::get_if<aten::Outside>(&value);
  return outside != nullptr && slots_[outside->slot].constant &&
         slots_[outside->slot].value.isTensor();
}

Traced Recorder::upload(const Traced& tensor, c10::Device device) {
  // A traced model shares its constants with whoever made them, so each call compares them.
  constexpr size_t kMostBytes = 1 << 14;
  const int number = std::get<aten::Outside>(tensor).slot;
  if (!slots_[number].scalar) {
    const at::Tensor real = slots_[number].value.toTensor();
    aten::supported_if(real.is_contiguous() && real.numel() > 0 && real.nbytes() <= kMostBytes &&
                           !(mode_.grad && real.requires_grad()),
                       "a constant on the CPU is large, empty or strided, or requires a gradient");
    Tensor copy = *std::get<TensorRef>(look(tensor));
    for (const Size& size : copy.sizes) {
      guards_.pin(size);
    }
    check(step::ExpectBytes{number,
                            {static_cast<const char*>(real.const_data_ptr()), real.nbytes()}});
    copy.on_host = true;
    hold(copy, keep(real.to(device)));
    slots_[number].scalar = std::make_shared<const Tensor>(std::move(copy));
  }
  return *slots_[number].scalar;
}

ir::Value Recorder::keep(const at::Tensor& tensor) {
  const TensorRef kept = std::get<TensorRef>(look(constant(tensor)));
  if (kept->memory) {
    kept_.insert(kept->memory->buffer);
  }
  for (const Size& size : kept->sizes) {
    guards_.pin(size);
  }
  return broadcast(read(*kept, guards_), guards_.resolve(kept->sizes));
}

std::vector<Traced> Recorder::replay(const Instruction& instruction,
                                     const std::vector<Traced>& arguments, const Stack& results) {
  std::vector<int> slots;
  uint64_t source = std::hash<std::string>()(instruction.name);
  for (const Traced& argument : arguments) {
    slots.push_back(place(argument, nullptr));
    source = mix(source, slots_[slots.back()].source);
  }
  check(step::Replay{&instruction, std::move(slots), static_cast<int>(slots_.size())});
  std::vector<Traced> traced;
  for (const IValue& result : results) {
    traced.emplace_back(aten::Outside{
        add_slot(result, mix(source, traced.size()), "the result of " + instruction.name)});
  }
  return traced;
}

void Recorder::expect_current_device(c10::Device device) {
  check(step::ExpectCurrentDevice{device});
}

int Recorder::type_number(const c10::TypePtr& type) {
  types_.push_back(type);
  return static_cast<int>(types_.size() - 1);
}

}  // namespace jitfuse::script
