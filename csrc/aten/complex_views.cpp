// Views that show complex numbers as their parts or their conjugates, and pairs as complex numbers.

#include "aten/table.h"
#include "ir/complex.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

bool is_complex(const Tensor& tensor) {
  return tensor.observed.dtype && ir::is_complex(*tensor.observed.dtype);
}

std::vector<Size> doubled(std::vector<Size> strides) {
  for (Size& stride : strides) {
    stride = stride * 2;
  }
  return strides;
}

/// A `where` keeps the loads behind it wide, which the branches of a concatenation would not.
Value as_pairs(Value z) {
  Shape shape = z.shape();
  const std::vector<Size> outer = axes_of(shape);
  shape.emplace_back(2);
  const Value each = reindex(z, shape, outer);
  return where(index_value(*z.graph, shape, axes_of(shape).back()) > 0, imag(each), real(each));
}

Value from_pairs(Value pairs) {
  Shape shape = pairs.shape();
  shape.pop_back();
  const auto part = [&](int64_t which) {
    std::vector<Size> coordinates = axes_of(shape);
    coordinates.emplace_back(which);
    return reindex(pairs, shape, coordinates);
  };
  return ir::complex(part(0), part(1));
}

Traced view_as_real(Call& call) {
  const TensorRef& source = call.tensor(0);
  Shape sizes = source->sizes;
  std::vector<Size> strides = doubled(source->strides);
  sizes.emplace_back(2);
  strides.emplace_back(1);
  return call.converted(source, sizes, strides,
                        {as_pairs, [](Value /*old*/, Value pairs) { return from_pairs(pairs); }});
}

Traced view_as_complex(Call& call) {
  Guards& guards = call.guards();
  const TensorRef& source = call.tensor(0);
  supported_if(source->memory != nullptr,
               "the tensor has a dtype or a layout that kernels do not have");
  guards.pin(source->sizes.back());
  guards.pin(source->strides.back());
  const int part = bytes(part_type(call.dtype()));
  supported_if(guards.divisible(source->memory->address + part * guards.resolve(source->offset),
                                int64_t{2} * part),
               "the complex numbers would be misaligned");
  std::vector<Size> strides;
  for (int axis = 0; axis + 1 < source->rank(); ++axis) {
    const Size stride = guards.resolve(source->strides[axis]);
    guards.divisible(stride, 2);
    strides.push_back(quotient(stride, 2));
  }
  return call.converted(source, {source->sizes.begin(), source->sizes.end() - 1}, strides,
                        {from_pairs, [](Value /*old*/, Value z) { return as_pairs(z); }});
}

Traced part(Call& call, bool imaginary) {
  const TensorRef& source = call.tensor(0);
  if (call.returns_self(source)) {
    return call.same(source);
  }
  supported_if(is_complex(*source), "the tensor is not complex");
  const auto absorb = [=](Value old, Value x) {
    old = broadcast(old, x.shape());
    return imaginary ? ir::complex(real(old), x) : ir::complex(x, imag(old));
  };
  return call.converted(source, source->sizes, doubled(source->strides),
                        {imaginary ? ir::imag : ir::real, absorb});
}

Traced conjugate(Call& call) {
  const TensorRef& source = call.tensor(0);
  if (call.returns_self(source)) {
    return call.same(source);
  }
  supported_if(is_complex(*source), "the tensor is not complex");
  return call.converted(source, source->sizes, source->strides,
                        {ir::conj, [](Value /*old*/, Value z) { return conj(z); }});
}

Traced resolve(Call& call) {
  const TensorRef& source = call.tensor(0);
  return call.returns_self(source) ? call.same(source) : call.fresh(call.elements(0));
}

}  // namespace

void define_complex_views(Table& table) {
  table.view("view_as_real", view_as_real);
  table.view("view_as_complex", view_as_complex);
  table.view("real", [](Call& call) { return part(call, false); });
  table.view("imag", [](Call& call) { return part(call, true); });
  table.view("conj _conj", conjugate);
  table.define("resolve_conj resolve_neg", resolve);
  table.complex("resolve_conj resolve_neg");
}

}  // namespace jitfuse::aten
