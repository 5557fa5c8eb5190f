#pragma once

// What an instruction calls, and how the tracer treats that.

#include <ATen/core/dispatch/Dispatcher.h>

#include "eager/tensors.h"
#include "support/settings.h"

namespace jitfuse::aten {
struct Entry;
}

namespace jitfuse {

/// How the tracer treats an instruction.
enum class Role : uint8_t {
  Jump,        ///< outputs = inputs, and on to `target`
  Branch,      ///< on to `target` unless the input is true
  EnterLoop,   ///< inputs: trip count, condition, carried; outputs: counter, condition, carried
  TestLoop,    ///< inputs: counter, trip count, condition, carried; when done, outputs = carried
               ///< and on to `target`
  RepeatLoop,  ///< inputs and outputs: counter, condition, carried; back to the test at `target`
  Lowered,     ///< an operator of the aten/ table
  Scalar,      ///< a pure function of numbers and strings
  Construct,   ///< of a list, a tuple or an object
  Unpack,
  Attribute,
  SetAttribute,
  Container,  ///< works on lists or tuples without looking at their items
  Inspect,    ///< asks a question about any value
  Dictionary,
  Mode,      ///< asks about the thread's modes, or sets grad mode
  Gradient,  ///< `requires_grad_` or `torch.autograd.grad`
  // Each of the rest may end a plan for any arguments.
  Number,   ///< takes the one number out of a tensor
  Foreign,  ///< a pure function of tensors without a lowering, which may become a library step
  Opaque,   ///< nothing is known of it, so it runs by itself between two plans
};

/// Replaces its arguments, at the end of the stack, with its results.
using Operation = std::function<void(Stack&)>;

/// An in-place operator or an `out=` form means its functional twin, and then a write.
struct Meaning {
  const aten::Entry* entry = nullptr;
  std::vector<size_t> written;  ///< the argument that each result goes to
  bool in_place = false;
  Operation twin;
};

struct Operator {
  explicit Operator(Role role) : role(role) {}
  explicit Operator(const c10::OperatorHandle& handle);
  /// One that the dispatcher does not have, such as "aten::add.int". Its role follows from its
  /// name, or from a `schema` that outlives it.
  Operator(std::string name, const c10::FunctionSchema* schema, Operation operation);

  void operator()(Stack& stack) const { handle ? handle->callBoxed(stack) : operation(stack); }

  /// Whether it is worth a plan.
  bool computes() const;
  bool is_view() const;
  bool is_unlowered() const { return role >= Role::Number; }
  /// Makes it opaque.
  void leave_out(const char* reason);
  /// Does that if `exclude` names it, and says so.
  bool exclude(const Settings& settings);

  Role role = Role::Opaque;
  /// Why it runs by itself, if it has no lowering. Null if that is of no interest.
  const char* obstacle = nullptr;
  bool has_effect = false;  ///< that copies of its arguments would not contain
  std::string name;         ///< such as "aten::add.Tensor"
  const c10::FunctionSchema* schema = nullptr;
  std::optional<c10::OperatorHandle> handle;
  Operation operation;  ///< if it has no handle
  Meaning meaning;
};

constexpr const char* kOnlyAView = "it is a view, and nothing beside it needs a kernel";

/// All that `exclude` may call an operator.
std::vector<std::string> spellings_of(const c10::OperatorName& name);

}  // namespace jitfuse
