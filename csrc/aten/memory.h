// What tensors that share memory hold at each point of a trace. A write makes new values, and only
// the last value of each element is ever stored.
#pragma once

#include <algorithm>
#include <map>
#include <set>

#include "aten/patchwork.h"
#include "aten/traced.h"

namespace jitfuse::aten {

/// What eager's autograd has kept of a memory since it was last written to.
struct SavedByEager {
  using View = std::tuple<Size, Shape, std::vector<Size>>;  ///< offset, sizes, strides

  std::vector<Id> savers;      ///< marks of the operators that it is kept for
  std::map<View, bool> views;  ///< that operators have used, and whether any has kept them
  bool whole = false;          ///< one of those has all the elements
  bool itself = false;         ///< one is the tensor that owns the memory, not a view of it
  std::optional<Id> maker;     ///< the saver that made the contents, if one did

  /// Whether that includes every element that anything has used.
  bool suffices() const {
    return whole || (!savers.empty() &&
                     std::ranges::all_of(views, [](const auto& view) { return view.second; }));
  }
};

struct Network;

/// The elements of a given or fresh tensor, by its own axes.
struct Memory {
  ir::Graph* graph = nullptr;
  DType dtype = DType::F32;
  Shape sizes;
  std::vector<Size> strides;
  std::vector<int> order;
  Patchwork contents;
  int buffer = -1;                 ///< that the original contents are loaded from, if it is given
  Size address;                    ///< of that buffer, in bytes
  std::map<Box, int64_t> regions;  ///< of that buffer, which have been loaded
  int64_t writes = 0;
  bool scattered = false;  ///< a write has been to places that a tensor gives
  bool replaced = false;   ///< a write has been to every element
  int64_t version = 0;     ///< how far ATen has moved its version counter in the rehearsal
  std::shared_ptr<const Network> network;  ///< that has made its first contents, if one has

  // For gradients.
  std::optional<Value> variable;  ///< the original contents, if they require a gradient
  bool differentiable = false;
  /// The mark of the tensor that owns it. Views read through that, unless it is in pieces: joining
  /// them for each read of a loop would be quadratic.
  Snapshot whole;
  bool bypassed = false;      ///< since the last write, a reader has gone to its pieces or factors
  bool always_joins = false;  ///< so that none does
  bool pastes = false;        ///< the next write is to a place that changes from call to call
  bool is_frozen = false;     ///< a new leaf shares it, whose `Memory` would miss a write
  SavedByEager saved;
};

/// Gives the elements of a view's source after a write, from its old ones and the view's.
using Absorb = std::function<Value(Value, Value)>;

/// How a view shows its source, if that is more than slicing and reordering.
struct Lens {
  /// The view's elements, from the source's.
  std::function<Value(Value)> show;
  Absorb absorb;  ///< empty if the view cannot be written to
  /// The view has another dtype or sign, so that its strides do not lead to its values.
  bool converts = false;

  // Filled in by `look_through`.
  TensorRef source;
  Shape shape;
  Box reach;  ///< in the memory
  mutable Snapshot shown;
};

/// Gives a tensor, whose sizes and strides are set, a memory of its own that holds `value`.
void hold(Tensor& tensor, Value value);
/// The same for one whose elements are in `buffer`.
void hold(Tensor& tensor, ir::Graph& graph, int buffer, const Size& address);

/// Makes the elements of a given tensor something that gradients are taken with respect to.
void make_variable(const Tensor& tensor, Guards& guards);

/// Does so for any tensor that has no history, as `requires_grad_`. Earlier views get none.
void make_leaf(Tensor& tensor, Guards& guards);

/// Lets `view` show `source` at `coordinates`, which are in terms of the view's axes.
void look_at(Tensor& view, const TensorRef& source, const std::vector<Size>& coordinates,
             const Absorb& absorb);
void look_through(Tensor& view, const TensorRef& source, Lens lens);

/// Its elements now, by logical position. If gradients can flow through them, that is a mark which
/// stands for this tensor alone.
Value read(const Tensor& tensor, Guards& guards);

/// Throws Unsupported, before it changes anything, if elements of `tensor` may share a place. It
/// asks for a new plan if this one would have to store other elements of given memory than it
/// writes, since another thread may be writing to those.
void write(const Tensor& tensor, Value value, Guards& guards);

/// Whether `value` is a tensor with updates at places that another tensor gives.
bool is_scatter(Value value);

/// Whether two tensors are guarded to show the same elements in the same way, or none in common.
bool are_same_or_apart(const Tensor& a, const Tensor& b, Guards& guards);

/// The stores that make the memory of a fresh tensor in `buffer`.
ir::Store store_fresh(const Tensor& tensor, int buffer, Guards& guards);
/// The stores that bring given memory up to date. Nothing may be read afterwards.
std::vector<ir::Store> store_given(Memory& memory, Guards& guards);

/// Whether it comes from an operator of the plan that passes gradients.
inline bool has_history(const Tensor& tensor) {
  return tensor.memory && tensor.memory->differentiable && !tensor.detached && !tensor.is_new_leaf;
}

/// Whether a gradient with respect to it would miss a reader, given the `marks` that one has
/// passed.
inline bool is_bypassed(const Tensor& tensor, const std::set<Id>& marks) {
  return tensor.memory->bypassed ||
         (tensor.mark.after == tensor.memory->writes && marks.contains(tensor.mark.value.id));
}

}  // namespace jitfuse::aten
