// Operators that move elements into a new tensor: casts, clones and concatenation.

#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// The dtype and the layout that were asked for show in ATen's result.
Traced convert(Call& call) {
  const TensorRef& source = call.tensor(0);
  if (call.returns_self(source)) {
    return call.same(source);
  }
  return call.fresh(cast(call.elements(*source), call.dtype()), source->sizes);
}

/// The second argument, in the first one's shape and dtype.
Traced copy(Call& call) {
  const TensorRef& target = call.tensor(0);
  if (!std::holds_alternative<TensorRef>(call[1])) {
    return call.out(call.checked(1));
  }
  const TensorRef& source = call.tensor(1);
  supported_if(source->rank() <= target->rank(), "the source has more axes than the target");
  const Shape shape = call.shape();
  for (int axis = 0; axis < target->rank(); ++axis) {
    call.guards().require_equal(shape[axis], target->sizes[axis]);
  }
  return call.fresh(cast(broadcast(call.elements(*source), shape), call.dtype()), shape);
}

/// What the empty operands are views of. Each gets a gradient of zero.
std::vector<Value> behind_empty_operands(const Call& call) {
  std::vector<Value> parents;
  for (const TensorRef& tensor : call.tensors(0)) {
    if (call.observed().requires_grad && tensor->observed.empty() &&
        (has_history(*tensor) || tensor->observed.requires_grad)) {
      supported_if(has_history(*tensor) && tensor->parent && !tensor->parent->observed.empty(),
                   "under gradients an operand has no elements");
      parents.push_back(call.elements(*tensor->parent));
    }
  }
  return parents;
}

Traced join(Call& call, bool on_new_axis) {
  Guards& guards = call.guards();
  std::vector<TensorRef> tensors = call.tensors(0);
  const int rank = static_cast<int>(call.observed().sizes.size());
  const int axis = call.axis(1, rank);
  if (!on_new_axis && rank > 1) {
    // For old code's sake, cat passes over a tensor of shape (0,) whatever the others' shape.
    std::erase_if(tensors, [](const TensorRef& tensor) { return tensor->sizes == Shape{0}; });
  }
  const auto shape_of = [&](const Tensor& tensor) {
    Shape shape = tensor.sizes;
    if (on_new_axis) {
      shape.insert(shape.begin() + axis, 1);
    }
    return shape;
  };

  Shape shape = shape_of(*tensors.at(0));
  std::vector<ir::Term> total;  // added up at once, which is linear
  for (const TensorRef& tensor : tensors) {
    const Shape own = shape_of(*tensor);
    for (int other = 0; other < rank; ++other) {
      if (other != axis) {
        guards.require_equal(shape[other], own[other]);
      }
    }
    total.insert(total.end(), own[axis].terms().begin(), own[axis].terms().end());
  }
  shape[axis] = guards.extent(Size(std::move(total)));
  shape = guards.resolve(shape);
  if (call.observed().empty()) {
    return call.fresh(constant(call.graph(), int64_t{0}, call.dtype()), shape);
  }

  std::vector<Value> pieces;
  for (const TensorRef& tensor : tensors) {
    if (tensor->observed.empty()) {
      continue;
    }
    Shape own = shape;
    own[axis] = guards.resolve(shape_of(*tensor)[axis]);
    std::vector<Size> coordinates = axes_of(own);
    if (on_new_axis) {
      coordinates.erase(coordinates.begin() + axis);
    }
    pieces.push_back(cast(reindex(call.elements(*tensor), own, coordinates), call.dtype()));
  }
  const Value whole = concat(pieces, axis, [&](const Size& sum) { return guards.extent(sum); });
  const std::vector<Value> linked = behind_empty_operands(call);
  return call.fresh(linked.empty() ? whole : distinct(whole, linked), shape);
}

}  // namespace

void define_copies(Table& table) {
  table.define(
      "to.dtype to.device to.other to.dtype_layout to.prim_Device to.prim_dtype to.prim_other "
      "_to_copy type_as contiguous clone positive _autocast_to_reduced_precision "
      "_autocast_to_full_precision",
      convert);
  table.update("copy copy_.Tensor copy_.int copy_.float fill.Tensor", copy);
  table.update("zero", [](Call& call) {
    return call.fresh(constant(call.graph(), int64_t{0}, call.dtype()), call.tensor(0)->sizes);
  });
  table.complex("copy copy_.Tensor copy_.int copy_.float fill.Tensor zero");
  table.define("cat", [](Call& call) { return join(call, false); });
  table.define("stack", [](Call& call) { return join(call, true); });
}

}  // namespace jitfuse::aten
