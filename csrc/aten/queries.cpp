// Questions about a tensor's metadata.

#include "aten/layout.h"
#include "aten/table.h"

namespace jitfuse::aten {
namespace {

/// Whether the axes lie densely in `order`, outermost first, as `is_contiguous` understands it.
bool is_dense(const Tensor& tensor, const std::vector<int>& order, Guards& guards) {
  guard_layout(tensor, guards);
  const std::vector<int64_t> dense = guards.hints(dense_strides(tensor.sizes, order));
  for (int axis = 0; axis < tensor.rank() && !tensor.observed.empty(); ++axis) {
    if (tensor.sizes[axis] != 1 && tensor.observed.strides[axis] != dense[axis]) {
      return false;
    }
  }
  return true;
}

}  // namespace

void define_queries(Table& table) {
  table.query(
      "dim element_size is_floating_point is_complex prim::dtype prim::device prim::layout "
      "prim::is_cuda prim::is_cpu prim::is_meta prim::is_sparse prim::is_nested "
      "prim::is_quantized prim::requires_grad prim::is_xpu prim::is_mps prim::is_xla "
      "prim::is_mkldnn prim::is_sparse_csr get_device is_signed is_conj is_neg");
  table.query("size", [](Call& call) { return list_of(call.tensor(0)->sizes); });
  table.query("stride", [](Call& call) { return list_of(call.tensor(0)->strides); });
  table.query("size.int sym_size.int", [](Call& call) {
    return call.tensor(0)->sizes[call.axis(1, call.tensor(0)->rank())];
  });
  table.query("stride.int sym_stride.int", [](Call& call) {
    return call.tensor(0)->strides[call.axis(1, call.tensor(0)->rank())];
  });
  table.query("len.Tensor", [](Call& call) { return call.tensor(0)->sizes[0]; });
  table.query("numel sym_numel", [](Call& call) { return product(call.tensor(0)->sizes); });
  table.query("is_contiguous", [](Call& call) {
    return is_dense(*call.tensor(0), ir::natural_order(call.tensor(0)->rank()), call.guards());
  });
}

}  // namespace jitfuse::aten
