#include "aten/subscripts.h"

#include <algorithm>

#include "aten/reshaping.h"
#include "aten/selection.h"

namespace jitfuse::aten {
namespace {

std::vector<ir::Coordinate> as_coordinates(const std::vector<Size>& axes) {
  return {axes.begin(), axes.end()};
}

ptrdiff_t count_masks(const Traced& subscripts) {
  return std::ranges::count_if(std::get<ListRef>(subscripts)->items, [](const Traced& item) {
    const auto* index = std::get_if<TensorRef>(&item);
    return index != nullptr && (*index)->observed.dtype == DType::Bool;
  });
}

}  // namespace

Value indexable(const Call& call, size_t at) {
  const Value x = call.elements(at);
  supported_if(x.shape().size() <= ir::kMostIndexedAxes, "the tensor has too many axes");
  return x.shape().empty() ? broadcast(x, {1}) : x;
}

Value wrapped(Value index, const Size& extent) {
  index = cast(index, DType::I64);
  return where(index < 0, index + argument(*index.graph, extent, DType::I64), index);
}

Selection select_elements(const Call& call, const Shape& sizes, int axis, Value index) {
  Selection selection{index.shape(), as_coordinates(axes_of(index.shape()))};
  for (int other = 0; other < std::ssize(sizes); ++other) {
    if (other != axis) {
      call.guards().less(sizes[other], selection.shape[other]);
    }
  }
  selection.coordinates[axis] = cast(index, DType::I64);
  return selection;
}

Selection select_slices(const Shape& sizes, int axis, Value index) {
  Shape shape = sizes;
  shape[axis] = index.shape()[0];
  Selection selection{shape, as_coordinates(axes_of(shape))};
  selection.coordinates[axis] = reindex(cast(index, DType::I64), shape, {axes_of(shape)[axis]});
  return selection;
}

Selection select_by_subscripts(const Call& call, const Shape& sizes, const Traced& subscripts) {
  supported_if(sizes.size() <= ir::kMostIndexedAxes, "the tensor has too many axes");
  std::vector<int> indexed;
  std::vector<Value> indices;
  int next = 0;
  for (const Traced& item : std::get<ListRef>(subscripts)->items) {
    const auto* index = std::get_if<TensorRef>(&item);
    if (index == nullptr) {
      ++next;
    } else if ((*index)->observed.dtype == DType::I64 || (*index)->observed.dtype == DType::I32) {
      indices.push_back(wrapped(call.elements(**index), sizes[next]));
      indexed.push_back(next++);
    } else {
      supported_if((*index)->observed.dtype == DType::Bool && count_masks(subscripts) == 1,
                   "an index is a mask of bytes, or there are several masks");
      std::ranges::copy(nonzero_coordinates(call, *index), std::back_inserter(indices));
      for (const Size& extent : (*index)->sizes) {
        call.guards().require_equal(extent, sizes[next]);
        indexed.push_back(next++);
      }
    }
  }
  supported_if(!indexed.empty(), "it has no index");

  // The indices' axes take the place of the indexed ones if those are neighbours, or else go first.
  Value widest = indices[0];
  for (const Value index : indices) {
    widest = broadcast_together(widest, index, call.guards()).first;
  }
  const Shape common = call.guards().resolve(widest.shape());
  const int first = indexed.back() - indexed[0] + 1 == std::ssize(indexed) ? indexed[0] : 0;
  std::vector<int> others = ir::natural_order(sizes.size());
  std::erase_if(others, [&](int axis) { return std::ranges::count(indexed, axis); });
  Selection selection{{}, std::vector<ir::Coordinate>(sizes.size())};
  for (const int axis : others) {
    selection.shape.push_back(sizes[axis]);
  }
  selection.shape.insert(selection.shape.begin() + first, common.begin(), common.end());
  selection.shape = call.guards().resolve(selection.shape);

  const std::vector<Size> axes = axes_of(selection.shape);
  for (int at = 0; at < std::ssize(others); ++at) {
    selection.coordinates[others[at]] = axes[at < first ? at : at + common.size()];
  }
  const std::vector<Size> own(axes.begin() + first, axes.begin() + first + std::ssize(common));
  for (size_t at = 0; at < indexed.size(); ++at) {
    selection.coordinates[indexed[at]] =
        reindex(broadcast(indices[at], common), selection.shape, own);
  }
  return selection;
}

Value stretched(const Call& call, Value value, const Shape& shape) {
  const Shape own = value.shape();
  const std::vector<Size> axes = axes_of(shape);
  std::vector<Size> coordinates(own.size());
  for (size_t back = 1; back <= own.size(); ++back) {
    if (const Size& extent = own[own.size() - back]; extent != 1) {
      supported_if(back <= shape.size() && call.guards().equal(extent, shape[shape.size() - back]),
                   "the values do not broadcast to what is indexed");
      coordinates[own.size() - back] = axes[shape.size() - back];
    }
  }
  return reindex(value, shape, coordinates);
}

}  // namespace jitfuse::aten
