#pragma once

#include "trace/plan_builder.h"

namespace jitfuse {

/// What a plan changes outside itself changes at its end, so nothing that it reads before then may
/// be the same under another name. This guards that, and ends the plan where it is not so.
class Aliasing {
 public:
  /// The memory of a tensor from outside, in bytes.
  struct Input {
    TensorRef tensor;
    Size begin;
    Size end;
    std::pair<int64_t, int64_t> now;
    bool claimed = false;
  };

  explicit Aliasing(PlanBuilder& plan) : plan_(plan) {}

  void add_tensor(const TensorRef& tensor, const Size& begin, const Size& end);
  const std::vector<Input>& tensors() const { return inputs_; }
  /// Says that the plan writes to the memory of `target`.
  void claim(const aten::Tensor& target);
  /// Claims a tensor from outside that is about to get another memory in the trace.
  void keep_as_it_is(const aten::Tensor& given);
  /// The tensors from outside that it writes to.
  std::vector<TensorRef> claimed() const;
  bool has_written() const;
  /// Autograd must let a write give `target` a new history by itself.
  void require_rewritable(const aten::Tensor& target);

  /// Says that the plan changes the list, the dict or the object in `slot`.
  void note_change(int slot) { changed_.try_emplace(slot); }
  void require_distinct(int slot, int changed);
  /// `value` must be no list or dict that the plan has changed.
  void require_current(const Traced& value);
  /// The same for all that `value` holds, for an operator that looks into its items.
  void require_current_within(const Traced& value);

  void add_checks(Plan& plan) const;

 private:
  void require_apart(const Input& a, const Input& b);

  PlanBuilder& plan_;
  std::vector<Input> inputs_;
  std::vector<size_t> claimed_;
  std::unordered_map<const aten::Memory*, size_t> input_numbers_;
  /// The slot of each list or object that the plan changes, and those that it has used since.
  std::map<int, std::set<int>> changed_;
};

}  // namespace jitfuse
