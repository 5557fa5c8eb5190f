#pragma once

#include "trace/inputs.h"

namespace jitfuse {

/// Whether it is a tensor from outside that the plan has not changed so far, or a view of one.
bool is_as_given(const aten::Tensor& tensor);

/// A new, contiguous tensor that no operator has made.
TensorRef as_tensor(Value value, const Guards& guards);

/// From inside out: how a plan makes real values of traced ones.
class Outputs {
 public:
  /// A tensor that the plan makes or writes to.
  struct Leaving {
    TensorRef tensor;
    int slot = 0;
    int buffer = -1;         ///< if it is allocated and filled
    bool visible = false;    ///< or else it is there only for a view's sake
    std::optional<Id> mark;  ///< if it has a history
  };
  using Memo = std::map<const void*, int>;

  Outputs(PlanBuilder& plan, const Inputs& inputs) : plan_(plan), inputs_(inputs) {}

  /// The slot that has `value`, after the steps that this adds. With a `memo` it is among the
  /// plan's results, and that keeps the identity of lists.
  int place(const Traced& value, Memo* memo);

  /// Has each call run the instruction again. Throws Unsupported if it needs a kernel's result.
  std::vector<Traced> replay(const Instruction& instruction, const std::vector<Traced>& arguments,
                             const Stack& results, const std::string& name = {});
  /// Says how ATen can make a tensor of the kind Replayed.
  void note_recipe(const TensorRef& result, const Instruction& instruction,
                   std::vector<Traced> arguments);
  bool has_recipe(const TensorRef& tensor) const { return recipes_.contains(tensor.get()); }

  int type_number(const c10::TypePtr& type);

  std::vector<Leaving> leaving;
  bool has_nested = false;  ///< one of them only stands for a nested tensor

 private:
  struct Recipe {
    TensorRef result;
    const Instruction* instruction = nullptr;
    std::vector<Traced> arguments;
    int slot = -1;  ///< once it is placed
  };

  int place(const TensorRef& tensor, Memo* memo, bool visible = true);
  int allocate(const aten::Tensor& tensor, int& buffer);
  /// Adds the step that runs it, and gives what identifies its results in every trace.
  uint64_t add_replay(const Instruction& instruction, const std::vector<Traced>& arguments,
                      Memo* memo);

  PlanBuilder& plan_;
  const Inputs& inputs_;
  std::unordered_map<const aten::Tensor*, Recipe> recipes_;
  std::unordered_map<const aten::Tensor*, size_t> leaving_numbers_;
  std::vector<c10::TypePtr> types_;
};

}  // namespace jitfuse
