#pragma once

#include "trace/outputs.h"

namespace jitfuse {

/// What a plan changes outside itself, at its end: lists, attributes, tensors and the generator.
class Effects {
 public:
  Effects(PlanBuilder& plan, Aliasing& aliasing, Outputs& outputs)
      : plan_(plan), aliasing_(aliasing), outputs_(outputs) {}

  void append(aten::Outside list, Traced item);
  void assign(const Traced& owner, size_t attribute, Traced value, IValue rehearsed);
  /// `result` is what the real object holds, and becomes what the trace has assigned, if it has.
  Traced attribute(const Traced& owner, size_t attribute, IValue& result);

  /// As `aten::Rehearsal::draw`.
  std::pair<Value, Value> draw(c10::Device device);
  const std::optional<step::Draw>& drawn() const { return draw_; }

  /// Adds the steps for lists and attributes.
  void change_containers(Outputs::Memo& memo);
  /// Adds the stores into tensors from outside, and moves their versions.
  void write_tensors();

 private:
  int place_owner(const Traced& owner, size_t attribute);

  PlanBuilder& plan_;
  Aliasing& aliasing_;
  Outputs& outputs_;
  std::vector<std::pair<int, Traced>> appends_;
  std::map<std::pair<int, size_t>, std::pair<Traced, IValue>> assignments_;
  std::map<std::pair<int, size_t>, int> attributes_;
  std::optional<step::Draw> draw_;
  Size first_offset_;  ///< of the generator
  Value key_;
};

}  // namespace jitfuse
