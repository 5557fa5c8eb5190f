#include "trace/inputs.h"

#include <bit>

#include "aten/layout.h"
#include "aten/memory.h"
#include "eager/dtypes.h"
#include "ir/complex.h"
#include "support/hash.h"
#include "support/match.h"

namespace jitfuse {

using aten::Tensor;

namespace {

bool is_sequence(const IValue& value) { return value.isList() || value.isTuple(); }

/// Whether nothing in it can change: a tensor's contents can, and so can an object's attributes.
bool is_frozen(const IValue& value) {
  if (is_sequence(value)) {
    return std::ranges::all_of(items_of(value), is_frozen);
  }
  return !value.isTensor() && !value.isObject() && !value.isGenericDict();
}

}  // namespace

std::string name_of_item(const std::string& container, const IValue& key) {
  return key.isString() ? jitfuse::str(container, "[\"", key.toStringRef(), "\"]")
                        : jitfuse::str(container, '[', key, ']');
}

Traced Inputs::constant(const IValue& value) {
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
    const int slot = plan_.add_constant(value);
    known_[slot].constant = true;
    return aten::Outside{slot};
  }
  constants_.push_back(value);
  return aten::Constant{static_cast<int>(constants_.size() - 1)};
}

bool Inputs::is_constant(const Traced& value) const {
  return match(
      value, [&](const Size& size) { return plan_.guards.resolve(size).constant().has_value(); },
      [](const aten::Real& real) { return real.bits.constant().has_value(); },
      [&](const ListRef& list) {
        return std::ranges::all_of(list->items,
                                   [&](const Traced& item) { return is_constant(item); });
      },
      [](const TensorRef& /*tensor*/) { return false; },
      [](aten::Outside /*slot*/) { return false; }, [](const auto& /*known*/) { return true; });
}

Traced Inputs::look(const Traced& value) {
  aliasing_.require_current(value);
  if (const auto* outside = std::get_if<aten::Outside>(&value)) {
    std::optional<Traced>& seen = known_[outside->slot].seen;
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

Traced Inputs::look_deep(const Traced& value) {
  Traced seen = look(value);
  if (const auto* list = std::get_if<ListRef>(&seen)) {
    auto copy = std::make_shared<aten::List>(**list);
    for (Traced& item : copy->items) {
      item = look_deep(item);
    }
    return copy;
  }
  return seen;
}

std::vector<TensorKind> Inputs::kinds_in(const Traced& value) {
  const auto* outside = std::get_if<aten::Outside>(&value);
  if (outside != nullptr && plan_[outside->slot].value.isTensor()) {
    return {guard_kind(outside->slot)};
  }
  std::vector<TensorKind> kinds;
  const Traced seen = look(value);
  if (const auto* list = std::get_if<ListRef>(&seen)) {
    for (const Traced& item : (*list)->items) {
      for (const TensorKind& kind : kinds_in(item)) {
        kinds.push_back(kind);
      }
    }
  }
  return kinds;
}

TensorKind Inputs::guard_kind(int slot) {
  const TensorKind kind = TensorKind::of(plan_[slot].value.toTensor());
  if (!std::exchange(known_[slot].kind_guarded, true)) {
    plan_.add(step::ExpectTensor{slot, kind});
  }
  return kind;
}

Traced Inputs::open(int slot) {
  const IValue& value = plan_[slot].value;
  if (value.isTensor()) {
    return open_tensor(slot);
  }
  if (value.isInt() || value.isDouble()) {
    return open_number(slot, value, /*from_tensor=*/false);
  }
  if (is_sequence(value)) {
    return open_list(slot);
  }
  if (value.isGenericDict()) {
    return open_dict(slot);
  }
  aten::supported_if(value.isNone() || value.isBool() || value.isString() || value.isDevice() ||
                         value.isComplexDouble(),
                     "an argument is of a type that lowerings do not take");
  plan_.add(step::ExpectValue{slot, value});
  return constant(value);
}

Traced Inputs::open_number(int slot, const IValue& number, bool from_tensor) {
  plan_.add(step::ReadNumber{slot, plan_.symbols(), number.isDouble(), from_tensor});
  if (!number.isDouble()) {
    return plan_.symbol(number.isInt() ? number.toInt() : int64_t{number.toBool()},
                        mix(plan_[slot].source, 1), plan_[slot].name);
  }
  const auto bits = std::bit_cast<int64_t>(number.toDouble());
  const std::string& name = plan_[slot].name;
  aten::Real real{number.toDouble(),
                  plan_.symbol(bits, mix(plan_[slot].source, 3), "bits(" + name + ")"),
                  plan_.symbol(bits & INT64_MAX, 0, "bits(abs(" + name + "))")};
  real_slots_.emplace(real.bits, slot);
  return real;
}

Traced Inputs::open_list(int slot) {
  const auto items = items_of(plan_[slot].value);
  plan_.add(step::Unpack{slot, plan_.slots(), items.size()});
  auto list = std::make_shared<aten::List>();
  for (const IValue& item : items) {
    list->items.emplace_back(aten::Outside{
        plan_.add_slot(item, mix(plan_[slot].source, list->items.size()),
                       str(plan_[slot].name, '[', list->items.size(), ']'), plan_[slot].is_state)});
    known_[plan_.slots() - 1].constant = known_[slot].constant;
  }
  return list;
}

Traced Inputs::open_dict(int slot) {
  const c10::impl::GenericDict dict = plan_[slot].value.toGenericDict();
  step::UnpackDict unpack{slot, plan_.slots()};
  auto opened = std::make_shared<aten::List>();
  for (const auto& entry : dict) {
    const std::string name = name_of_item(plan_[slot].name, unpack.keys.emplace_back(entry.key()));
    opened->items.push_back(constant(entry.key()));
    opened->items.emplace_back(
        aten::Outside{plan_.add_slot(entry.value(), std::hash<std::string>()(name), name)});
  }
  plan_.add(std::move(unpack));
  return opened;
}

TensorRef Inputs::open_tensor(int slot) {
  aten::supported_if(guard_kind(slot).is_plain(), "an operand is no plain strided tensor");
  const at::Tensor& real = plan_[slot].value.toTensor();
  if (const auto twin = opened_.find(real.unsafeGetTensorImpl()); twin != opened_.end()) {
    plan_.add(step::ExpectSameTensor{slot, twin->second->slot});
    return twin->second;
  }
  const bool is_variable = plan_.mode.grad && real.requires_grad();
  aten::supported_if(
      !is_variable || (!real.is_conj() && dtype_of(real.scalar_type())),
      "an operand that requires a gradient is lazily conjugated, or has a dtype that kernels lack");
  Tensor tensor{.kind = Tensor::Kind::Given, .slot = slot, .observed = observe(stand_ins.of(real))};
  plan_.add(step::ReadLayout{slot, plan_.symbols()});
  const std::string& name = plan_[slot].name;
  const Size address =
      plan_.symbol(reinterpret_cast<intptr_t>(real.const_data_ptr()), 0, name + ".data_ptr()");
  std::vector<Size> sizes;
  std::vector<Size> strides;
  for (const int64_t size : real.sizes()) {
    sizes.push_back(plan_.symbol(size, mix(mix(plan_[slot].source, real.dim()), sizes.size()),
                                 name + ".size(" + std::to_string(sizes.size()) + ")"));
    plan_.history.unsettled = plan_.history.unsettled || plan_.history.varied.back();
  }
  for (const int64_t stride : real.strides()) {
    strides.push_back(
        plan_.symbol(stride, 0, name + ".stride(" + std::to_string(strides.size()) + ")"));
  }
  describe_given(tensor, sizes, strides, plan_.guards);

  Size length = 1;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    length = length + (tensor.sizes[axis] - 1) * tensor.strides[axis];
  }
  if (const auto dtype = tensor.observed.dtype) {
    hold(tensor, plan_.program.graph, plan_.buffers(), address);
    plan_.program.buffers.push_back({*dtype, length, address});
    if (is_variable && !tensor.observed.empty()) {
      make_variable(tensor, plan_.guards);
    }
  }
  if (tensor.memory && real.is_conj()) {
    look_through(tensor, std::make_shared<const Tensor>(tensor),
                 {ir::conj, [](Value /*old*/, Value z) { return conj(z); }, /*converts=*/true});
  }
  auto opened = std::make_shared<Tensor>(std::move(tensor));
  if (opened->memory) {
    aliasing_.add_tensor(opened, address,
                         address + (real.numel() > 0 ? length * real.element_size() : 0));
  }
  return opened_[real.unsafeGetTensorImpl()] = opened;
}

Value Inputs::read_item(int slot, const IValue& item, DType dtype) {
  if (item.isComplexDouble()) {
    plan_.add(step::ReadNumber{slot, plan_.symbols(), true, true});
    const auto part = [&](double value) {
      return argument(plan_.program.graph, plan_.symbol(std::bit_cast<int64_t>(value), 0),
                      part_type(dtype));
    };
    const Value first = part(item.toComplexDouble().real());
    return ir::complex(first, part(item.toComplexDouble().imag()));
  }
  const Traced number = open_number(slot, item, /*from_tensor=*/true);
  if (dtype == DType::I64) {
    known_[slot].integer = std::get<Size>(number);
  }
  return narrow(
      is_floating(dtype)
          ? argument(plan_.program.graph, std::get<aten::Real>(number).bits, compute_type(dtype))
          : argument(plan_.program.graph, std::get<Size>(number), DType::I64),
      dtype);
}

Traced Inputs::read_scalar(const Traced& tensor) {
  const int number = std::get<aten::Outside>(tensor).slot;
  Known& slot = known_[number];
  if (!slot.scalar) {
    const at::Tensor& real = plan_[number].value.toTensor();
    Tensor scalar{.kind = Tensor::Kind::Given,
                  .on_host = true,
                  .slot = number,
                  .observed = observe(stand_ins.of(real))};
    const auto dtype = scalar.observed.dtype;
    aten::supported_if(dtype && *dtype != DType::U64 && !(plan_.mode.grad && real.requires_grad()),
                       "a CPU scalar requires a gradient, or has a dtype that kernels lack");
    hold(scalar, read_item(number, real.item(), *dtype));
    slot.scalar = std::make_shared<const Tensor>(std::move(scalar));
  }
  return *slot.scalar;
}

std::optional<Size> Inputs::integer_in(const Traced& value) {
  const auto* outside = std::get_if<aten::Outside>(&value);
  if (outside != nullptr && plan_[outside->slot].value.isTensor()) {
    return known_[outside->slot].integer;
  }
  const Traced seen = look(value);
  const auto* size = std::get_if<Size>(&seen);
  return size != nullptr ? std::optional(*size) : std::nullopt;
}

bool Inputs::is_constant_tensor(const Traced& value) const {
  const auto* outside = std::get_if<aten::Outside>(&value);
  return outside != nullptr && known_.contains(outside->slot) &&
         known_.at(outside->slot).constant && plan_[outside->slot].value.isTensor();
}

Traced Inputs::upload(const Traced& tensor, c10::Device device) {
  // A traced model shares its constants with whoever made them, so each call compares them.
  constexpr size_t kMostBytes = 1 << 14;
  const int number = std::get<aten::Outside>(tensor).slot;
  if (!known_[number].scalar) {
    const at::Tensor real = plan_[number].value.toTensor();
    aten::supported_if(real.is_contiguous() && real.numel() > 0 && real.nbytes() <= kMostBytes &&
                           !(plan_.mode.grad && real.requires_grad()),
                       "a constant on the CPU is large, empty or strided, or requires a gradient");
    Tensor copy = *std::get<TensorRef>(look(tensor));
    for (const Size& size : copy.sizes) {
      plan_.guards.pin(size);
    }
    plan_.add(step::ExpectBytes{number,
                                {static_cast<const char*>(real.const_data_ptr()), real.nbytes()}});
    copy.on_host = true;
    hold(copy, keep(real.to(device)));
    known_[number].scalar = std::make_shared<const Tensor>(std::move(copy));
  }
  return *known_[number].scalar;
}

Size Inputs::scaled(const Size& extent, const aten::Real& factor) {
  plan_.add_sized([extent, bits = factor.bits, symbol = plan_.symbols()](ir::SizeProgram& sizes) {
    return step::Scale{sizes.compute(extent), sizes.compute(bits), symbol};
  });
  return plan_.symbol(step::Scale::of(plan_.guards.hint(extent), factor.value),
                      mix(extent.hash(), factor.bits.hash()), "a scaled size");
}

Value Inputs::keep(const at::Tensor& tensor) {
  const TensorRef kept = std::get<TensorRef>(look(constant(tensor)));
  if (kept->memory) {
    kept_.insert(kept->memory->buffer);
  }
  for (const Size& size : kept->sizes) {
    plan_.guards.pin(size);
  }
  return broadcast(read(*kept, plan_.guards), plan_.guards.resolve(kept->sizes));
}

}  // namespace jitfuse
