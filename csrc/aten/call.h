#pragma once

#include "aten/memory.h"
#include "aten/traced.h"
#include "ir/guards.h"
#include "ir/indexing.h"
#include "ir/marks.h"

namespace jitfuse::aten {

using ir::Gradients;
using ir::Pullback;

/// The elements of a sparse tensor that a model holds.
struct Coefficients {
  struct Element {
    std::vector<int64_t> position;
    double number;
  };
  std::vector<Element> nonzeros;
  /// Fixes the tensor's layout, and has each call check that its elements are these.
  std::function<void()> rely;
};

/// What ATen did with one call.
struct Rehearsal {
  std::vector<Observed> results;
  /// `torch.result_type` of the first two arguments.
  std::function<std::optional<DType>()> promoted;
  /// Otherwise the emulator runs the plan, and the answers to give are those of ATen on the CPU.
  bool on_gpu = true;
  DType default_dtype = DType::F32;
  bool deterministic = false;  ///< the same calls must give the same bits
  bool fills_empty = false;    ///< and so `empty` is filled
  bool remembers = false;      ///< as in the operator's entry
  bool in_place = false;       ///< the result will replace the first argument
  bool on_host = false;        ///< so are all tensors among the arguments, and the results
  bool untracked = false;      ///< grad mode is off, although the plan began with it on
  /// The first result's elements, from a copy that the plan keeps on the device. It is for results
  /// that are the same in each call, and is empty while the device is not known.
  std::function<Value()> keep;
  std::set<const void*> saved;  ///< the tensors that autograd has kept for backward, by identity
  /// The key and the counter for one more tensor of random numbers, as int64 scalars.
  std::function<std::pair<Value, Value>()> draw;
  /// This call as a library step. It fixes the arguments that are not tensors, but for one that
  /// is a size of the results.
  std::function<ir::Foreign(std::optional<ir::SizeArgument>)> as_step;
  /// For a result that is an undefined tensor, which is not among the `results`.
  std::function<Traced()> undefined;
  /// `extent * factor` rounded down, as the host computes it in each call.
  std::function<Size(const Size& extent, const Real& factor)> scaled;
  /// What the plan before this one has counted in a tensor, if it has.
  std::function<std::optional<Size>(const TensorRef&, Question)> counted;
  /// For an operator that has said yes: has the plan assume that an int64 count is 0, and check
  /// that while it runs. It is empty if the plan could not be undone.
  std::function<void(Value)> assume_zero;
  /// Null for any other tensor. The function is empty if the plan must rely on none.
  std::function<const Coefficients*(const TensorRef&)> coefficients;
  bool has_coefficients = false;  ///< the plan relies on some already
  /// The marks that a reader has gone past, as in `Memory::bypassed`. Null if none may.
  std::set<Id>* bypassed = nullptr;
};

/// One call of an operator, as its lowering sees it. Arguments are numbered as in the schema.
///
/// The call has succeeded in the rehearsal, so a lowering checks nothing. But later calls are not
/// rehearsed, so it must guard whatever ATen checked or chose. Each result is compared with ATen's.
class Call {
 public:
  Call(std::vector<Traced> arguments, Rehearsal rehearsal, ir::Graph& graph, Guards& guards);

  ir::Graph& graph() const { return graph_; }
  Guards& guards() const { return guards_; }
  bool on_gpu() const { return rehearsal_.on_gpu; }
  const Rehearsal& rehearsal() const { return rehearsal_; }

  // Arguments

  const Traced& operator[](size_t at) const { return arguments_.at(at); }
  bool has(size_t at) const;
  /// Whether it is a number, or a 0-dim CPU tensor beside device tensors.
  bool is_scalar(size_t at) const;
  const TensorRef& tensor(size_t at) const { return std::get<TensorRef>((*this)[at]); }
  std::vector<TensorRef> tensors(size_t at) const;
  /// The elements of a tensor, in its own shape and dtype.
  Value elements(const Tensor& tensor) const;
  Value elements(size_t at) const { return elements(*tensor(at)); }
  /// A number as a 0-dim value.
  Value scalar(const Traced& number, DType dtype) const;
  Size size(size_t at) const;
  Shape sizes(size_t at) const;
  bool flag(size_t at) const { return std::get<bool>((*this)[at]); }
  const std::string& text(size_t at) const { return std::get<std::string>((*this)[at]); }
  /// These fix the argument: a call with another value needs another plan.
  int64_t integer(size_t at) const { return guards_.pin(size(at)); }
  double real(size_t at) const;
  int axis(const Size& axis, int rank) const;
  int axis(size_t at, int rank) const { return axis(size(at), rank); }
  /// From a list of axes or a single one. A 0-dim tensor accepts an axis, but has none.
  std::vector<int> axes(size_t at, int rank) const;
  std::vector<int64_t> integers(size_t at) const;
  /// Guards only the answer.
  bool equals(size_t at, double number) const;
  /// Guards that those of the `tensors` that are not None have `shape`.
  void require_shape(std::initializer_list<size_t> tensors, const Shape& shape) const;

  /// The tensors among the arguments and in their lists.
  const std::vector<TensorRef>& operands() const { return operands_; }
  /// The host's copy of the `total`, which answers `question` about `subject`. If it has none yet,
  /// the plan ends with computing that.
  Size read_count(const TensorRef& subject, Question question,
                  const std::function<Value()>& total) const;

  // Pointwise operands. Each is broadcast, converted to `dtype` and given in its compute type.

  /// The shape that all tensor arguments broadcast to.
  const Shape& shape();
  Value in(size_t at, DType dtype);
  Value in(size_t at) { return in(at, dtype()); }
  /// As `in`, but a scalar keeps the compute type's precision.
  Value precise(size_t at) { return in(at, is_scalar(at) ? compute_type(dtype()) : dtype()); }
  /// As `in`, for a number that ATen refuses if `dtype` cannot hold it.
  Value checked(size_t at, DType dtype);
  Value checked(size_t at) { return checked(at, dtype()); }
  /// As `checked`, in the compute type.
  Value parameter(size_t at) { return checked(at, compute_type(dtype())); }

  // Results, to be made in the order in which the operator returns them.

  const Observed& observed() const { return rehearsal_.results.at(made_); }
  size_t results() const { return rehearsal_.results.size(); }
  DType dtype() const;
  DType promoted() const;
  bool returns_self(const TensorRef& tensor) const;
  bool returns_view(const TensorRef& tensor) const;

  /// The result of a pointwise operator.
  TensorRef out(Value value) { return fresh(narrow(value, dtype()), shape()); }
  /// A new tensor, laid out as ATen did. `value` is broadcast to `sizes`.
  TensorRef fresh(Value value, const Shape& sizes, Tensor::Kind kind = Tensor::Kind::Fresh);
  /// The same in the shape of `value`, which is in the result's dtype or its compute type.
  TensorRef fresh(Value value) { return fresh(narrow(value, dtype()), value.shape()); }
  /// A view that begins `skip` elements into `source`. `locate` maps the view's axes to
  /// coordinates of `source`; it is not called for a view without elements. A view that does more
  /// than slice and reorder can be written to if it has `absorb`.
  using Locate = std::function<std::vector<Size>(const std::vector<Size>&)>;
  TensorRef view(const TensorRef& source, const Shape& sizes, const std::vector<Size>& strides,
                 const Size& skip, const Locate& locate, const Absorb& absorb = {});
  TensorRef detached(const TensorRef& source);
  /// A view that shows the memory of `source` as other numbers.
  TensorRef converted(const TensorRef& source, const Shape& sizes, const std::vector<Size>& strides,
                      Lens lens);
  /// `source` itself, where its layout lets ATen do without a copy.
  TensorRef same(const TensorRef& source);

  /// If `value` becomes a result, that remembers the `network` that has made it.
  void note_network(Value value, std::shared_ptr<const Network> network) {
    network_ = {value.id, std::move(network)};
  }

  /// Result number `which`, without a history, as a library step that runs this very call gives it.
  Value by_aten(int which, const Shape& shape, bool is_guess = false,
                std::optional<ir::SizeArgument> size = {});

  /// Before `by_aten`: another way to those results, which the compiler may prefer.
  void offer_recurrences(ir::Rewriting write) {
    as_recurrences_ = std::make_shared<const ir::Rewriting>(std::move(write));
  }

  /// Writes to an argument. `value` has its dtype, and is guarded to have its shape.
  void overwrite(const TensorRef& target, Value value);

  /// For each new result that has a history, a mark that only this call's gradient passes.
  const std::map<const aten::Tensor*, Id>& marks() const { return marks_; }

 private:
  Tensor begin_result(const Shape& sizes);
  Value value_of(const Tensor& tensor) const;
  Value with_history(Value value) const;

  std::vector<Traced> arguments_;
  std::vector<TensorRef> operands_;
  Rehearsal rehearsal_;
  ir::Graph& graph_;
  Guards& guards_;
  std::optional<Shape> shape_;
  std::optional<std::pair<ir::Foreign, std::vector<Value>>> step_;
  std::shared_ptr<const ir::Rewriting> as_recurrences_;
  std::pair<Id, std::shared_ptr<const Network>> network_;
  size_t made_ = 0;
  std::map<const aten::Tensor*, Id> marks_;
};

/// The shape that `tensors` broadcast to, with the equalities guarded.
Shape broadcast_shape(std::span<const TensorRef> tensors, Guards& guards);

template <class Item>
Traced list_of(const std::vector<Item>& items) {
  return std::make_shared<List>(List{{items.begin(), items.end()}});
}

}  // namespace jitfuse::aten
