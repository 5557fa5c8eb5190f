#pragma once

#include "trace/outputs.h"

namespace jitfuse {

/// What a plan changes outside itself, at its end: containers, attributes, tensors and the
/// generator.
class Effects {
 public:
  Effects(PlanBuilder& plan, Aliasing& aliasing, Outputs& outputs)
      : plan_(plan), aliasing_(aliasing), outputs_(outputs) {}

  /// The trace's own version of a list or a dict from outside, which is written back at the end.
  struct Shadow {
    ListRef traced;
    IValue rehearsed;
  };

  void append(aten::Outside list, Traced item);
  /// `contents` are what it has now.
  const Shadow& add_shadow(aten::Outside container, std::vector<Traced> contents);
  /// Null if it has none.
  const Shadow* shadow_of(const Traced& value) const;
  /// Has the plan set `requires_grad` of the tensor from outside in `slot`.
  void require_gradient(int slot) { requiring_.insert(slot); }
  void assign(const Traced& owner, size_t attribute, Traced value, IValue rehearsed);
  /// `result` is what the real object holds, and becomes what the trace has assigned, if it has.
  Traced attribute(const Traced& owner, size_t attribute, IValue& result);

  /// As `aten::Rehearsal::draw`.
  std::pair<Value, Value> draw(c10::Device device);
  const std::optional<step::Draw>& drawn() const { return draw_; }

  /// Adds the steps for lists, dicts and attributes.
  void change_containers(Outputs::Memo& memo);
  /// Adds the stores into tensors from outside, and moves their versions.
  void write_tensors();

 private:
  int place_owner(const Traced& owner, size_t attribute);

  PlanBuilder& plan_;
  Aliasing& aliasing_;
  Outputs& outputs_;
  std::vector<std::pair<int, Traced>> appends_;
  std::map<int, Shadow> shadows_;
  std::set<int> requiring_;
  std::map<std::pair<int, size_t>, std::pair<Traced, IValue>> assignments_;
  std::map<std::pair<int, size_t>, int> attributes_;
  std::optional<step::Draw> draw_;
  Size first_offset_;  ///< of the generator
  Value key_;
};

}  // namespace jitfuse
