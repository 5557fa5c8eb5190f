#pragma once

#include <unordered_map>

#include "aten/call.h"
#include "script/dtypes.h"
#include "script/plan.h"
#include "script/stand_ins.h"

namespace jitfuse::script {

/// What earlier traces from the same instruction have seen.
struct Experience {
  struct Number {
    int64_t first = 0;
    bool varied = false;
  };
  std::unordered_map<uint64_t, Number> numbers;  ///< by where they were read from
  std::map<int, std::set<int64_t>> trip_counts;  ///< by the loop's test
  /// Views read through the whole of their tensor, however many pieces it was written in.
  bool joins_pieces = false;
  /// A scatter into an argument begins a plan, which writes no more to that. Otherwise it may work
  /// on a copy, and store the elements that it does not update too.
  bool isolates_scatters = false;
};

constexpr const char* kReachedTwice =
    "one argument is changed, and is also reached through another";

/// Thrown where the trace must be done again with what it has added to the `Experience`.
struct TraceAgain : std::exception {};

class Pass;

aten::Observed observe(const at::Tensor& tensor);

/// The border between a trace and the values around it. It records how a plan reads and guards
/// what the trace looks at, and how it makes real values of traced ones.
class Recorder {
 public:
  /// `names` has one for each slot of the frame.
  Recorder(const Frame& frame, std::vector<std::string> names, const Mode& mode,
           Experience& experience);

  ir::Graph& graph() { return program_.graph; }
  ir::Guards& guards() { return guards_; }
  StandIns& stand_ins() { return stand_ins_; }

  // From outside in.

  aten::Traced constant(const IValue& value);
  bool is_constant(const aten::Traced& value) const;
  /// The outermost layer of `value` as one of the kinds that lowerings know, guarded. Only devices
  /// and what no lowering takes stay as they are.
  aten::Traced look(const aten::Traced& value);
  /// The same, for the items of lists too.
  aten::Traced look_deep(const aten::Traced& value);
  /// Guards the kinds of the tensors from outside that are in `value`, but not their layouts.
  std::vector<TensorKind> kinds_in(const aten::Traced& value);
  /// As `look` on a 0-dim CPU tensor, whose value is then read on each call.
  aten::Traced read_scalar(const aten::Traced& tensor);
  /// Whether it is a tensor among the graph's constants.
  bool is_constant_tensor(const aten::Traced& value) const;
  /// As `look` on such a tensor on the CPU, whose elements the plan keeps on `device`.
  aten::Traced upload(const aten::Traced& tensor, c10::Device device);
  /// The elements of `tensor`, which the plan keeps for all its calls.
  ir::Value keep(const at::Tensor& tensor);
  /// Guards that nothing else from outside overlaps the memory of `target`, and throws Conflict
  /// if something does.
  void claim(const aten::Tensor& target);
  /// Throws Unsupported unless autograd lets a write give `target` a new history by itself.
  void require_rewritable(const aten::Tensor& target);
  /// As `aten::Rehearsal::draw`.
  std::pair<ir::Value, ir::Value> draw(c10::Device device);
  const Experience& experience() const { return experience_; }
  /// Whether gradients can flow to something that the trace has read.
  bool has_variables() const { return has_variables_; }
  /// Has the plan append to a list from outside, when all else is done.
  void append_later(aten::Outside list, aten::Traced item);
  /// Throws Conflict if `value` is such a list, and guards that it is not otherwise.
  void require_current(const aten::Traced& value);
  /// The same for all that `value` holds, for an operator that looks into its items.
  void require_current_within(const aten::Traced& value);

  /// `result` is what the real object holds, and becomes what the trace has assigned, if it has.
  aten::Traced attribute(const aten::Traced& owner, size_t attribute, IValue& result);
  /// Has the plan assign to an attribute, when all else is done.
  void assign_later(const aten::Traced& owner, size_t attribute, aten::Traced value,
                    IValue rehearsed);
  /// Has each call run the instruction again. Throws Unsupported if it needs a kernel's result.
  std::vector<aten::Traced> replay(const Instruction& instruction,
                                   const std::vector<aten::Traced>& arguments,
                                   const Stack& results);
  void expect_current_device(c10::Device device);
  int type_number(const c10::TypePtr& type);

  // From inside out.

  /// Says how ATen can make a tensor of the kind Replayed.
  void note_recipe(const aten::TensorRef& result, const Instruction& instruction,
                   std::vector<aten::Traced> arguments);
  bool has_recipe(const aten::TensorRef& tensor) const { return recipes_.contains(tensor.get()); }
  /// A plan that gives each of the `results` to its slot of the frame.
  /// `target` runs its kernels, if it has any.
  std::unique_ptr<Plan> finish(const std::vector<std::pair<int, aten::Traced>>& results,
                               c10::Device device, runtime::Target* target);

 private:
  /// A slot of the plan, as it is in this call.
  struct Slot {
    IValue value;
    uint64_t source = 0;  ///< the same in every trace that reads it from the same place
    bool kind_guarded = false;
    bool constant = false;
    std::optional<aten::Traced> seen;
    std::optional<aten::Traced> scalar;
    std::string name;
  };
  /// The memory of a tensor from outside, in bytes.
  struct Input {
    aten::TensorRef tensor;
    ir::Size begin;
    ir::Size end;
    std::pair<int64_t, int64_t> now;
    bool claimed = false;
  };
  struct Recipe {
    aten::TensorRef result;
    const Instruction* instruction = nullptr;
    std::vector<aten::Traced> arguments;
    int slot = -1;  ///< once it is placed
  };
  /// A tensor that the plan makes or writes to.
  struct Leaving {
    aten::TensorRef tensor;
    int slot = 0;
    int buffer = -1;             ///< if it is allocated and filled
    bool visible = false;        ///< or else it is there only for a view's sake
    std::optional<ir::Id> mark;  ///< if it has a history
  };
  /// A step whose sizes have no registers yet, because symbols are still being added.
  using Pending = std::function<Step(ir::SizeProgram&)>;
  using Memo = std::map<const void*, int>;

  int add_slot(IValue value, uint64_t source, std::string name = {});
  void check(Step step);
  void add(Pending step);
  ir::Size symbol(int64_t value, uint64_t source, std::string name = {});
  aten::Traced open(int slot);
  aten::Traced open_number(int slot, const IValue& number, bool from_tensor);
  ir::Value read_item(int slot, const IValue& item, ir::DType dtype);
  aten::Traced open_list(int slot);
  aten::TensorRef open_tensor(int slot);
  TensorKind guard_kind(int slot);
  void require_own(int owner, size_t attribute);
  void require_distinct(int slot, int changed);
  void require_apart(const Input& a, const Input& b);
  /// The slot that has `value`, after the steps that this adds. With a `memo` they are the
  /// epilogue's, and it keeps the identity of lists and tensors.
  int place(const aten::Traced& value, Memo* memo);
  int place(const aten::TensorRef& tensor, Memo* memo, bool visible = true);
  int place_constant(const IValue& value);
  int allocate(const aten::Tensor& tensor, int& buffer);
  int place_replayed(Recipe& recipe, Memo* memo);
  void apply_effects(Memo& memo);
  void add_checks(Plan& plan);
  void require_scatters_in_place(const runtime::Partition& kernels);
  /// Finds the marks of what leaves. It must come before the stores into inputs.
  void mark_leaving();
  /// Replaces the program with one that has no marks, and that also stores what backward needs.
  Pass differentiate(c10::Device device, runtime::Target* target);

  Mode mode_;
  Experience& experience_;
  ir::Program program_;
  ir::Guards guards_;
  schedule::History history_;
  std::deque<Slot> slots_;
  std::vector<IValue> constants_;
  StandIns stand_ins_;
  std::vector<Input> inputs_;
  std::vector<size_t> claimed_;
  std::set<int> kept_;  ///< the buffers of tensors that only the plan has
  std::vector<std::pair<int, aten::Traced>> appends_;
  std::map<std::pair<int, size_t>, std::pair<aten::Traced, IValue>> assignments_;
  /// The slot of each list or object that the plan changes, and those that it has used since.
  std::map<int, std::set<int>> changed_;
  std::unordered_map<const aten::Memory*, size_t> input_numbers_;
  std::unordered_map<const void*, aten::TensorRef> opened_;  ///< by the real tensor
  std::unordered_map<const aten::Tensor*, Recipe> recipes_;
  std::map<std::pair<int, size_t>, int> attributes_;
  std::map<ir::Size, int> real_slots_;
  std::vector<c10::TypePtr> types_;
  std::vector<std::pair<size_t, Pending>> checks_;  ///< each after so many conditions
  std::vector<Pending> epilogue_;
  std::vector<Leaving> leaving_;
  std::unordered_map<const aten::Tensor*, size_t> leaving_numbers_;
  std::optional<step::Draw> draw_;
  ir::Size first_offset_;  ///< of the generator
  ir::Value key_;
  bool has_variables_ = false;
  bool finishing_ = false;
};

}  // namespace jitfuse::script
