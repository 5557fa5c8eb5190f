#include "aten/call.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "aten/layout.h"
#include "ir/complex.h"
#include "ir/library.h"
#include "support/error.h"
#include "support/match.h"

namespace jitfuse::aten {
namespace {

template <class Item>
std::vector<Item> items_of(const Traced& list) {
  std::vector<Item> items;
  for (const Traced& item : std::get<ListRef>(list)->items) {
    items.push_back(std::get<Item>(item));
  }
  return items;
}

/// An int from outside may be so large that sums of sizes with it would wrap. It is fixed then.
Size tamed(const Size& number, Guards& guards) {
  constexpr int64_t kLargest = int64_t{1} << 60;
  const Size known = guards.resolve(number);
  const ir::Atom* atom = known.atom();
  const bool is_free =
      atom != nullptr && (*atom)->kind == ir::Atom::Kind::Symbol && !(*atom)->minimum;
  return !is_free || guards.is_within(known, kLargest) ? known : guards.pin(known);
}

bool fits(const Size& number, DType dtype, Guards& guards) {
  if (dtype == DType::Bool || info(dtype).largest >= 0x1p63) {
    return dtype != DType::U64 || !guards.less(number, 0);
  }
  const auto largest = static_cast<int64_t>(info(dtype).largest);
  const int64_t least = info(dtype).category == ir::Category::Unsigned ? 0 : -largest;
  return !guards.less(largest, number) && !guards.less(number, least);
}

bool fits(const Real& number, DType dtype, Guards& guards) {
  if (part_type(dtype) == DType::F64 || dtype == DType::Bool) {
    return true;
  }
  return guards.less(number.magnitude, std::bit_cast<int64_t>(info(dtype).largest)) &&
         (info(dtype).category != ir::Category::Unsigned || !guards.less(number.bits, 0));
}

}  // namespace

Call::Call(std::vector<Traced> arguments, Rehearsal rehearsal, ir::Graph& graph, Guards& guards)
    : arguments_(std::move(arguments)),
      rehearsal_(std::move(rehearsal)),
      graph_(graph),
      guards_(guards) {
  for (const Traced& argument : arguments_) {
    const auto* list = std::get_if<ListRef>(&argument);
    for (const Traced& item :
         list != nullptr ? std::span<const Traced>((*list)->items) : std::span(&argument, 1)) {
      if (const auto* tensor = std::get_if<TensorRef>(&item)) {
        operands_.push_back(*tensor);
      }
    }
  }
}

bool Call::has(size_t at) const {
  return at < arguments_.size() && !std::holds_alternative<None>(arguments_[at]);
}

bool Call::is_scalar(size_t at) const {
  const auto* tensor = std::get_if<TensorRef>(&(*this)[at]);
  return tensor == nullptr || (on_gpu() && (*tensor)->on_host && (*tensor)->rank() == 0);
}

std::vector<TensorRef> Call::tensors(size_t at) const { return items_of<TensorRef>((*this)[at]); }

Value Call::value_of(const Tensor& tensor) const {
  const Value value = read(tensor, guards_);
  return rehearsal_.untracked ? detach(value) : value;
}

Value Call::elements(const Tensor& tensor) const {
  const Value value = value_of(tensor);
  return broadcast(value, guards_.resolve(tensor.sizes));
}

Size Call::size(size_t at) const { return tamed(std::get<Size>((*this)[at]), guards_); }

Shape Call::sizes(size_t at) const {
  Shape all = items_of<Size>((*this)[at]);
  std::ranges::transform(all, all.begin(), [&](const Size& each) { return tamed(each, guards_); });
  return guards_.resolve(all);
}

double Call::real(size_t at) const {
  supported_if(!std::holds_alternative<std::complex<double>>((*this)[at]),
               "a scalar argument is complex");
  if (const auto* number = std::get_if<Real>(&(*this)[at])) {
    guards_.pin(number->bits);
    return number->value;
  }
  const auto* truth = std::get_if<bool>(&(*this)[at]);
  return static_cast<double>(truth != nullptr ? int64_t{*truth} : integer(at));
}

int Call::axis(const Size& axis, int rank) const {
  const int64_t given = guards_.pin(axis);
  return static_cast<int>(given < 0 ? given + std::max(rank, 1) : given);
}

std::vector<int> Call::axes(size_t at, int rank) const {
  std::vector<int> axes;
  for (const Size& given :
       std::holds_alternative<Size>((*this)[at]) ? Shape{size(at)} : sizes(at)) {
    axes.push_back(axis(given, rank));
  }
  return rank > 0 ? axes : std::vector<int>();
}

std::vector<int64_t> Call::integers(size_t at) const {
  std::vector<int64_t> values;
  for (const Size& given : sizes(at)) {
    values.push_back(guards_.pin(given));
  }
  return values;
}

bool Call::equals(size_t at, double number) const {
  return match((*this)[at], [&](bool value) { return static_cast<double>(value) == number; },
               [&](const Size& value) {
                 return std::trunc(number) == number &&
                        guards_.equal(value, static_cast<int64_t>(number));
               },
               [&](const Real& value) {
                 return guards_.equal(number == 0 ? value.magnitude : value.bits,
                                      std::bit_cast<int64_t>(number));
               },
               [&](std::complex<double> value) { return value == number; },
               [](const auto& /*tensor*/) { return false; });
}

void Call::require_shape(std::initializer_list<size_t> tensors, const Shape& shape) const {
  for (const size_t at : tensors) {
    if (has(at)) {
      supported_if(tensor(at)->observed.sizes == guards_.hints(shape),
                   "an operand has an unusual shape");
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        guards_.require_equal(tensor(at)->sizes[axis], shape[axis]);
      }
    }
  }
}

const Shape& Call::shape() {
  if (!shape_) {
    shape_ = broadcast_shape(operands_, guards_);
  }
  return *shape_;
}

Value Call::scalar(const Traced& number, DType dtype) const {
  if (is_complex(dtype)) {
    const auto* whole = std::get_if<std::complex<double>>(&number);
    const Value real =
        scalar(whole != nullptr ? Real::constant(whole->real()) : number, part_type(dtype));
    return ir::complex(real, whole != nullptr ? whole->imag() : 0.0);
  }

  return match(
      number, [&](bool value) { return constant(graph_, int64_t{value}, dtype); },
      [&](const Size& value) {
        return cast(argument(graph_, guards_.resolve(value), DType::I64), dtype);
      },
      [&](const Real& value) {
        const DType passed = is_floating(dtype) ? compute_type(dtype) : DType::F64;
        return cast(argument(graph_, guards_.resolve(value.bits), passed), dtype);
      },
      [](const auto& /*other*/) -> Value {
        throw Unsupported("an operand is neither a tensor nor a number");
      });
}

Value Call::in(size_t at, DType dtype) {
  const auto* tensor = std::get_if<TensorRef>(&(*this)[at]);
  if (tensor == nullptr) {
    return widen(scalar((*this)[at], dtype));
  }
  const Value value = value_of(**tensor);
  return widen(cast((*tensor)->rank() == 0 ? value : broadcast(value, shape()), dtype));
}

Value Call::checked(size_t at, DType dtype) {
  // What does not plainly fit, such as an infinity, was accepted for this one value.
  const bool plainly_fits =
      match((*this)[at], [&](const Size& number) { return fits(number, dtype, guards_); },
            [&](const Real& number) { return fits(number, dtype, guards_); },
            [](const auto& /*other*/) { return true; });
  if (!plainly_fits) {
    real(at);
  }
  return in(at, dtype);
}

DType Call::dtype() const {
  const auto& dtype = observed().dtype;
  supported_if(dtype.has_value(), "it has a dtype that kernels do not have");
  return *dtype;
}

DType Call::promoted() const {
  const auto dtype = rehearsal_.promoted();
  supported_if(dtype.has_value(), "it has a dtype that kernels do not have");
  return *dtype;
}

bool Call::returns_self(const TensorRef& tensor) const {
  return observed().identity == tensor->observed.identity;
}

bool Call::returns_view(const TensorRef& tensor) const {
  return observed().storage == tensor->observed.storage;
}

Tensor Call::begin_result(const Shape& sizes) {
  Tensor result{.on_host = rehearsal_.on_host, .observed = observed()};
  ensure(guards_.hints(sizes) == result.observed.sizes, "its sizes are (",
         join(result.observed.sizes), "), not (", join(guards_.hints(sizes)), ")");
  for (const Size& size : sizes) {
    result.sizes.push_back(guards_.extent(size));
  }
  return result;
}

/// A result is differentiable if eager's is. One that is constant, such as a sign, then gives its
/// operands gradients of zero.
Value Call::with_history(Value value) const {
  if (!observed().requires_grad) {
    return detach(value);
  }
  std::vector<Value> linked;
  std::vector<Value> saved;
  for (const TensorRef& operand : operands_) {
    const bool is_saved =
        rehearsal_.remembers && rehearsal_.saved.contains(operand->observed.identity);
    if (operand->memory && operand->memory->differentiable && (is_saved || !is_active(value))) {
      const bool is_result = is_saved && rehearsal_.in_place && operand == operands_[0];
      (is_active(value) ? saved : linked)
          .push_back(is_result && is_active(value) ? value : read(*operand, guards_));
    }
  }
  if (rehearsal_.remembers && rehearsal_.saved.contains(observed().identity)) {
    saved.push_back(value);
  }
  return saved.empty() || !is_active(value) ? distinct(value, linked) : remembering(value, saved);
}

TensorRef Call::fresh(Value value, const Shape& sizes, Tensor::Kind kind) {
  ensure(value.dtype() == dtype(), "its dtype is ", dtype(), ", not ", value.dtype());
  for (const TensorRef& operand : operands_) {
    supported_if(!observed().empty() || !returns_view(operand),
                 "it returns a view of an empty operand");
    ensure(!returns_view(operand), "it returns a view, not a new tensor");
    guard_layout(*operand, guards_);
  }
  Tensor result = begin_result(sizes);
  const Observed& seen = result.observed;
  const std::vector<Size> dense = dense_strides(result.sizes, seen.order());
  for (int axis = 0; axis < result.rank() && !seen.empty(); ++axis) {
    supported_if(seen.sizes[axis] == 1 || guards_.hint(dense[axis]) == seen.strides[axis],
                 "its result is not dense");
  }
  supported_if(seen.storage_offset == 0 && !seen.lazy,
               "its result has an offset, or is lazily conjugated");
  result.kind = result.on_host ? Tensor::Kind::Replayed
                : seen.empty() ? Tensor::Kind::Unfilled
                               : kind;
  result.strides = explain_strides(seen, result.sizes, dense, operands_, guards_);
  const bool has_network = value.id == network_.first && value.shape() == sizes;
  value = seen.empty() ? value.like(int64_t{0}) : with_history(value);
  hold(result, value);
  result.memory->network = has_network ? network_.second : nullptr;
  result.memory->version = seen.version;
  ++made_;
  auto made = std::make_shared<Tensor>(std::move(result));
  if (is_active(value)) {
    marks_[made.get()] = value.id;
  }
  return made;
}

TensorRef Call::view(const TensorRef& source, const Shape& sizes, const std::vector<Size>& strides,
                     const Size& skip, const Locate& locate, const Absorb& absorb) {
  if (returns_self(source)) {
    begin_result(sizes);
    ++made_;
    return source;
  }
  supported_if(source->memory != nullptr,
               "the tensor has a dtype or a layout that kernels do not have");
  ensure(returns_view(source), "it returns a new tensor, not a view");
  Tensor result = begin_result(sizes);
  const Observed& seen = result.observed;
  ensure(source->observed.storage_offset + guards_.hint(skip) == seen.storage_offset,
         "its storage offset is ", seen.storage_offset, ", not what the lowering says");
  for (int axis = 0; axis < result.rank() && !seen.empty(); ++axis) {
    ensure(seen.sizes[axis] == 1 || guards_.hint(strides[axis]) == seen.strides[axis],
           "its strides are (", join(seen.strides), "), not (", join(guards_.hints(strides)), ")");
  }
  result.kind = Tensor::Kind::View;
  result.base = source->kind == Tensor::Kind::View ? source->base : source;
  result.on_host = source->on_host;
  result.offset = source->offset + skip;
  result.strides = explain_strides(seen, result.sizes, strides, {&source, 1}, guards_);
  if (seen.empty()) {
    look_through(result, source, {});
    result.parent = source;
  } else {
    look_at(result, source, locate(axes_of(result.sizes)), absorb);
  }
  result.untracked = rehearsal_.untracked;
  result.detached = result.detached || (result.untracked && seen.requires_grad);
  ++made_;
  return std::make_shared<Tensor>(std::move(result));
}

TensorRef Call::detached(const TensorRef& source) {
  Tensor result = *source;
  result.is_new_leaf = false;
  result.slot = -1;
  result.kind = Tensor::Kind::Replayed;
  result.observed = observed();
  result.detached = true;
  ++made_;
  return std::make_shared<Tensor>(std::move(result));
}

TensorRef Call::converted(const TensorRef& source, const Shape& sizes,
                          const std::vector<Size>& strides, Lens lens) {
  supported_if(source->memory != nullptr && observed().dtype.has_value(),
               "the tensor has a dtype or a layout that kernels do not have");
  if (rehearsal_.untracked && observed().requires_grad) {
    throw Unsupported("it converts a view with grad mode off", Remedy::NewPlan);
  }
  ensure(returns_view(source), "it returns a new tensor, not a view");
  Tensor result = begin_result(sizes);
  result.kind = Tensor::Kind::Replayed;
  result.on_host = source->on_host;
  result.strides = explain_strides(result.observed, result.sizes, strides, {&source, 1}, guards_);
  lens.converts = true;
  look_through(result, source, std::move(lens));
  ++made_;
  return std::make_shared<Tensor>(std::move(result));
}

Value Call::by_aten(int which, const Shape& shape, bool is_guess,
                    std::optional<ir::SizeArgument> size) {
  const Observed& result = rehearsal_.results.at(which);
  supported_if(result.dtype && !result.empty(), "a result is empty, or kernels lack its dtype");
  if (!step_) {
    std::vector<Value> values;
    for (const TensorRef& operand : operands_) {
      supported_if(!operand->on_host && !operand->observed.empty() && !operand->observed.lazy,
                   "an operand is empty, lazily conjugated, or on the CPU");
      values.push_back(detach(elements(*operand)));
    }
    step_.emplace(rehearsal_.as_step(size), std::move(values));
    step_->first.is_guess = is_guess;
    step_->first.as_recurrences = as_recurrences_;
  }
  return library_result({{step_->first}, result.order()}, which, step_->second,
                        guards_.resolve(shape), *result.dtype);
}

Size Call::read_count(const TensorRef& subject, Question question,
                      const std::function<Value()>& total) const {
  if (const std::optional<Size> known = rehearsal_.counted(subject, question)) {
    return *known;
  }
  supported_if(!subject->on_host && !subject->observed.empty(),
               "it counts in a tensor that is empty or on the CPU");
  Unsupported pause("the host reads one number from the device, and the next plan goes on with it",
                    Remedy::Read);
  pause.count = {subject, question, total()};
  throw pause;
}

void Call::overwrite(const TensorRef& target, Value value) {
  for (const TensorRef& operand : operands_) {
    supported_if(are_same_or_apart(*target, *operand, guards_),
                 "its target overlaps an operand in part");
  }
  const Shape shape = value.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    guards_.require_equal(shape[axis], target->sizes.at(axis));
  }
  value = broadcast(value, guards_.resolve(target->sizes));
  // What is overwritten stays in autograd's graph, even if the new elements do not depend on it.
  write(*target, target->memory->differentiable ? distinct(value, {elements(*target)}) : value,
        guards_);
}

TensorRef Call::same(const TensorRef& source) {
  ensure(returns_self(source), "it returns another tensor, not its argument");
  guard_layout(*source, guards_);
  ++made_;
  return source;
}

Shape broadcast_shape(std::span<const TensorRef> tensors, Guards& guards) {
  Shape shape;
  for (const TensorRef& tensor : tensors) {
    const Shape& sizes = tensor->sizes;
    if (sizes.size() > shape.size()) {
      shape.insert(shape.begin(), sizes.size() - shape.size(), 1);
    }
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      Size& common = shape[shape.size() - sizes.size() + axis];
      if (common == 1) {
        common = sizes[axis];
      } else if (sizes[axis] != 1) {
        // A composite operator may accept operands that it never combines.
        supported_if(guards.equal(common, sizes[axis]), "the operands' sizes do not broadcast");
      }
    }
  }
  return guards.resolve(shape);
}

}  // namespace jitfuse::aten
