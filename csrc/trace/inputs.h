#pragma once

#include "trace/aliasing.h"
#include "trace/stand_ins.h"

namespace jitfuse {

/// Such as `data["positions"]`.
std::string name_of_item(const std::string& container, const IValue& key);

/// From outside in: how a plan reads and guards the values that the trace looks at.
class Inputs {
 public:
  Inputs(PlanBuilder& plan, Aliasing& aliasing)
      : stand_ins(plan.mode.grad), plan_(plan), aliasing_(aliasing) {}

  Traced constant(const IValue& value);
  bool is_constant(const Traced& value) const;
  /// The outermost layer of `value` as one of the kinds that lowerings know, guarded. Only devices
  /// and what no lowering takes stay as they are.
  Traced look(const Traced& value);
  /// The same, for the items of lists too.
  Traced look_deep(const Traced& value);
  /// Guards the kinds of the tensors from outside that are in `value`, but not their layouts.
  std::vector<TensorKind> kinds_in(const Traced& value);
  /// As `look` on a 0-dim CPU tensor, whose value is then read on each call.
  Traced read_scalar(const Traced& tensor);
  /// The value of an int, or of an int64 scalar that has been read so.
  std::optional<Size> integer_in(const Traced& value);
  /// Whether it is a tensor among the graph's constants.
  bool is_constant_tensor(const Traced& value) const;
  /// As `look` on such a tensor on the CPU, whose elements the plan keeps on `device`.
  Traced upload(const Traced& tensor, c10::Device device);
  /// The elements of `tensor`, which the plan keeps for all its calls.
  Value keep(const at::Tensor& tensor);
  /// As `aten::Rehearsal::scaled`.
  Size scaled(const Size& extent, const aten::Real& factor);
  bool is_kept(int buffer) const { return kept_.contains(buffer); }

  const IValue& value_of(aten::Constant known) const { return constants_[known.number]; }
  int slot_of(const aten::Real& real) const { return real_slots_.at(real.bits); }

  StandIns stand_ins;

 private:
  /// What is known of a slot.
  struct Known {
    bool kind_guarded = false;
    bool constant = false;
    std::optional<Traced> seen;
    std::optional<Traced> scalar;
    std::optional<Size> integer;  ///< in that scalar
  };

  Traced open(int slot);
  Traced open_number(int slot, const IValue& number, bool from_tensor);
  Value read_item(int slot, const IValue& item, DType dtype);
  Traced open_list(int slot);
  Traced open_dict(int slot);
  TensorRef open_tensor(int slot);
  TensorKind guard_kind(int slot);

  PlanBuilder& plan_;
  Aliasing& aliasing_;
  std::map<int, Known> known_;
  std::vector<IValue> constants_;
  std::set<int> kept_;  ///< the buffers of tensors that only the plan has
  std::unordered_map<const void*, TensorRef> opened_;  ///< by the real tensor
  std::map<Size, int> real_slots_;
};

}  // namespace jitfuse
