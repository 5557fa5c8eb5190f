// Matmuls and their kin, each as an Einstein summation.

#include <algorithm>
#include <numeric>

#include "aten/contraction.h"
#include "aten/table.h"
#include "ir/simplify.h"

namespace jitfuse::aten {
namespace {

/// `equation`, in the notation of einsum, of the tensor arguments `operands`.
Value product(Call& call, std::string_view equation, std::initializer_list<size_t> operands,
              const TensorRef& bias = nullptr) {
  std::vector<TensorRef> tensors;
  for (const size_t at : operands) {
    tensors.push_back(call.tensor(at));
  }
  return contract(call, parse_equation(equation, tensors), tensors, bias);
}

Traced matmul(Call& call) {
  const bool from_vector = call.tensor(0)->rank() == 1;
  const bool to_vector = call.tensor(1)->rank() == 1;
  const char* equation = to_vector     ? "...k,k->..."
                         : from_vector ? "k,...kj->...j"
                                       : "...ik,...kj->...ij";
  return call.fresh(product(call, equation, {0, 1}));
}

/// The tensor argument `at`, which may be broadcast to `shape` but may not widen it.
Value addend(Call& call, size_t at, const Shape& shape) {
  const Shape& own = call.tensor(at)->sizes;
  supported_if(own.size() <= shape.size(), "the addend has more axes than the product");
  for (size_t back = 1; back <= own.size(); ++back) {
    const Size& size = own[own.size() - back];
    supported_if(size == 1 || call.guards().equal(size, shape[shape.size() - back]),
                 "the addend does not broadcast to the product");
  }
  return broadcast(widen(cast(call.elements(at), call.dtype())), shape);
}

/// `beta * self + alpha * product`. With a `beta` of 0, a NaN in `self` does not spread.
Lowering accumulating(const char* equation, bool uses_blas = true) {
  return [=](Call& call) {
    // With an `alpha` of 0, whether a NaN in the product spreads is up to the BLAS library.
    supported_if(!uses_blas || !call.equals(4, 0), "alpha is 0");
    if (call.tensor(0)->rank() == 1 && call.equals(3, 1) && call.equals(4, 1)) {
      return call.fresh(product(call, equation, {1, 2}, call.tensor(0)));
    }
    Value result = product(call, equation, {1, 2});
    const Value self = addend(call, 0, result.shape());
    const Value alpha = call.parameter(4);
    if (!call.equals(4, 1) && !call.tensor(1)->observed.empty()) {
      result = alpha * result;
    }
    if (call.equals(3, 0)) {
      return call.fresh(ir::distinct(result, {self}));
    }
    return call.fresh(call.equals(3, 1) ? self + result
                                        : multiply_add(call.parameter(3), self, result));
  };
}

Traced with_bias(Call& call, Value result, size_t at) {
  if (!call.has(at)) {
    return call.fresh(result);
  }
  // What ATen does with a bias of more axes depends on the input's layout.
  supported_if(call.tensor(at)->rank() <= 1, "the bias has several axes");
  return call.fresh(result + addend(call, at, result.shape()));
}

Traced linear(Call& call) {
  const char* equation = call.tensor(1)->rank() == 1 ? "...k,k->..." : "...k,jk->...j";
  supported_if(call.tensor(1)->rank() <= 2, "the weight has more than two axes");
  if (call.has(2) && call.tensor(2)->rank() == 1 && call.tensor(1)->rank() == 2) {
    return call.fresh(product(call, equation, {0, 1}, call.tensor(2)));
  }
  return with_bias(call, product(call, equation, {0, 1}), 2);
}

/// Sums over pairs of axes of the first two arguments, and keeps all their other axes.
Traced tensordot(Call& call, const std::vector<int>& left, const std::vector<int>& right) {
  const std::vector<TensorRef> tensors{call.tensor(0), call.tensor(1)};
  Labels a(tensors[0]->rank());
  Labels b(tensors[1]->rank());
  std::iota(a.begin(), a.end(), 0);
  std::iota(b.begin(), b.end(), tensors[0]->rank());
  supported_if(left.size() == right.size(), "the lists of axes differ in length");
  for (size_t pair = 0; pair < left.size(); ++pair) {
    b[right[pair]] = a[left[pair]];
  }
  Labels result = a;
  result.insert(result.end(), b.begin(), b.end());
  std::erase_if(result, [&](int label) { return std::ranges::count(left, label) > 0; });
  return call.fresh(contract(call, {{a, b}, result}, tensors));
}

Traced inner(Call& call) {
  const int left = call.tensor(0)->rank();
  const int right = call.tensor(1)->rank();
  if (left > 0 && right > 0) {
    return tensordot(call, {left - 1}, {right - 1});
  }
  const Value a = call.precise(0);
  return call.out(a * call.precise(1));
}

Traced kron(Call& call) {
  const Value a = widen(cast(call.elements(0), call.dtype()));
  const Value b = widen(cast(call.elements(1), call.dtype()));
  Shape outer = a.shape();
  Shape block = b.shape();
  const size_t rank = std::max(outer.size(), block.size());
  outer.insert(outer.begin(), rank - outer.size(), 1);
  block.insert(block.begin(), rank - block.size(), 1);
  Shape shape(rank);
  std::ranges::transform(outer, block, shape.begin(), std::multiplies());
  if (call.observed().empty()) {
    return call.fresh(broadcast(a.like(int64_t{0}), shape));
  }
  const auto read = [&](Value x, const Shape& padded, Size (*split)(const Size&, const Size&)) {
    std::vector<Size> at = axes_of(shape);
    std::ranges::transform(at, block, at.begin(), split);
    return reindex(broadcast(x, padded), shape, at);
  };
  const Value scale = read(a, outer, ir::quotient);
  return call.fresh(scale * read(b, block, ir::remainder));
}

/// With one operand and no sum, einsum only permutes it and takes diagonals.
Traced rearranged(Call& call, const Equation& equation, const TensorRef& source) {
  const std::map<int, Size> extents = extents_of(equation, {&source, 1}, call.guards());
  Shape sizes;
  for (const int label : equation.result) {
    sizes.push_back(extents.at(label));
  }
  std::vector<Size> strides(sizes.size());
  std::vector<size_t> places;
  for (const int label : equation.operands[0]) {
    const size_t place = std::ranges::find(equation.result, label) - equation.result.begin();
    strides.at(place) = strides.at(place) + source->strides[places.size()];
    places.push_back(place);
  }
  return call.view(source, sizes, strides, 0, [=](const std::vector<Size>& axes) {
    std::vector<Size> at(places.size());
    std::ranges::transform(places, at.begin(), [&](size_t place) { return axes[place]; });
    return at;
  });
}

Traced einsum(Call& call) {
  const std::vector<TensorRef> tensors = call.tensors(1);
  const Equation equation = parse_equation(call.text(0), tensors);
  if (call.has(2)) {
    call.integers(2);  // the order of the products decides the result's layout
  }
  if (tensors.size() == 1 && call.returns_view(tensors[0])) {
    return rearranged(call, equation, tensors[0]);
  }
  // Narrow integers would wrap in ATen's first products, before a later one promotes them.
  const auto cannot_wrap = [&](const TensorRef& each) {
    const DType dtype = call.elements(*each).dtype();
    return dtype == call.dtype() || is_floating(part_type(dtype));
  };
  supported_if(tensors.size() == 1 || std::ranges::all_of(tensors, cannot_wrap),
               "the operands are integers of different widths");
  return call.fresh(contract(call, equation, tensors));
}

}  // namespace

void define_matmuls(Table& table) {
  table.define("matmul mm bmm mv", matmul);
  table.define("outer", [](Call& call) { return call.fresh(product(call, "i,j->ij", {0, 1})); });
  table.define("addmm", accumulating("ik,kj->ij"));
  table.define("baddbmm", accumulating("bik,bkj->bij"));
  table.define("addbmm", accumulating("bik,bkj->ij"));
  table.define("addmv", accumulating("ik,k->i"));
  table.define("addr", accumulating("i,j->ij", false));
  table.define("linear", linear);
  table.define("bilinear", [](Call& call) {
    return with_bias(call, product(call, "...i,oij,...j->...o", {0, 2, 1}), 3);
  });
  table.define("tensordot", [](Call& call) {
    const std::vector<int> left = call.axes(2, call.tensor(0)->rank());
    return tensordot(call, left, call.axes(3, call.tensor(1)->rank()));
  });
  table.define("inner", inner);
  table.define("kron", kron);
  table.define("einsum", einsum);
}

}  // namespace jitfuse::aten
