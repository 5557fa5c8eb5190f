// Which operators a region can hold, and how the tracer treats each.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>

#include <functional>
#include <optional>

#include "support/source_line.h"

namespace torch::jit {
struct Node;
}

namespace jitfuse::aten {
struct Entry;
}

namespace jitfuse::script {

using c10::IValue;
using torch::jit::Stack;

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
  Construct,   ///< of a list or tuple
  Unpack,
  Attribute,
  SetAttribute,
  Forward,    ///< changes only the static type
  Container,  ///< works on lists or tuples without looking at their items
  Inspect,    ///< asks a question about any value
  Dictionary,
  Number,  ///< takes the one number out of a tensor
};

/// The role of an operator that a region can hold. `If`, `Loop` and constants have none.
std::optional<Role> role_of(const torch::jit::Node* node);

/// Such as "aten::add.Tensor".
std::string name_of(const torch::jit::Node* node);

/// The innermost line, of those that called the node, that is not PyTorch's own.
Locator locator_of(const torch::jit::Node* node);

/// Whether it opens a `with` block of a class that has this name.
bool enters(const torch::jit::Node* node, std::string_view name);

/// Whether JITFUSE_EXCLUDE names it, with or without its namespace, overload or in-place mark.
bool is_excluded(const torch::jit::Node* node);
/// Throws std::invalid_argument if JITFUSE_EXCLUDE has a name that no operator has.
void check_exclusions();

/// An in-place operator or an `out=` form means its functional twin, and then a write.
struct Meaning {
  const aten::Entry* entry = nullptr;
  std::vector<size_t> written;  ///< the argument that each result goes to
  bool in_place = false;
  std::function<void(Stack&)> functional;  ///< runs the twin
};

Meaning meaning_of(const torch::jit::Node* node);

}  // namespace jitfuse::script
