#pragma once

// What the tracer knows of a value: enough to compute it in any later call.

#include <complex>

#include "ir/builder.h"

namespace jitfuse::aten {

/// A tensor as ATen gave it in the rehearsal. The two addresses are only ever compared.
struct Observed {
  std::optional<DType> dtype;  ///< nothing for those that kernels do not have
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t storage_offset = 0;
  const void* storage = nullptr;
  const void* identity = nullptr;
  int64_t version = 0;
  bool lazy = false;  ///< it has the conjugate or the negative bit
  bool requires_grad = false;

  bool empty() const;
  /// Its axes by stride, outermost first.
  std::vector<int> order() const;
};

struct Tensor;
using TensorRef = std::shared_ptr<const Tensor>;

struct Memory;
struct Lens;

/// A value that is current until its memory is written to again.
struct Snapshot {
  Value value;
  int64_t after = -1;  ///< so many writes
};

struct Tensor {
  enum class Kind : uint8_t {
    Given,     ///< from outside the plan, in `slot`
    Fresh,     ///< dense, and owner of its memory
    Unfilled,  ///< fresh, with contents that nobody may rely on
    View,      ///< of `base`, which is no view
    Replayed,  ///< if it is wanted outside the plan, ATen runs its operator again
  };

  Kind kind = Kind::Fresh;
  /// It is on the CPU and made of numbers that the host has, so a kernel needs no copy of it.
  bool on_host = false;
  Shape sizes;
  std::vector<Size> strides;
  Size offset;  ///< from the first element of `base`, or of what that was made from
  TensorRef base;
  int slot = -1;
  Observed observed;

  // Where its elements are, which only memory.cpp looks at.
  std::shared_ptr<Memory> memory;  ///< null if kernels cannot read them
  std::shared_ptr<const Lens> lens;
  /// For each axis of the lens, or else of memory: a start plus a multiple of at most one axis.
  std::vector<Size> coordinates;

  // Its place in autograd's graph.
  bool detached = false;     ///< it shares memory with a tensor, but not that tensor's history
  bool untracked = false;    ///< it is a view that was made while grad mode was off
  bool is_new_leaf = false;  ///< `requires_grad_` has made it one
  TensorRef parent;  ///< what it is a view of, at `in_parent`, until the memory is written to
  std::vector<Size> in_parent;
  int64_t made_after = 0;  ///< so many writes
  mutable Snapshot mark;   ///< the node that all who read it use

  /// If it stands for a nested tensor, which of its rows `[batch, position]` that has.
  std::optional<Value> nested_rows;

  int rank() const { return static_cast<int>(sizes.size()); }
};

struct None {};

/// A float. If it can change between calls, two symbols hold its bits with and without the sign:
/// those order as the numbers do, so guards on sizes can guard floats too.
struct Real {
  double value = 0;
  Size bits;
  Size magnitude;

  static Real constant(double value);
};

/// A value from outside the plan that has not been looked at, and so is not guarded.
struct Outside {
  int slot = 0;
};

/// A constant that is none of the simple kinds, by its number in the tracer's table.
struct Constant {
  int number = 0;
};

struct List;
using ListRef = std::shared_ptr<List>;

/// A bool is always known: whatever decided it is guarded. So is a complex number.
using Traced = std::variant<None, bool, Size, Real, std::complex<double>, std::string, TensorRef,
                            ListRef, Outside, Constant>;

/// A list, a tuple, an object, or a dict. The items of a dict are its keys and values in turn.
struct List {
  std::vector<Traced> items;
  int type = -1;  ///< its number in the tracer's table of types
  int slot = -1;  ///< of the caller's list or dict, if this is what the plan makes of that
};

/// How a trace goes on where it cannot take the next operator.
enum class Remedy : uint8_t {
  Cut,            ///< it has no lowering for these arguments, so ATen runs it between two plans
  NewPlan,        ///< it must not share a plan with what that plan has done or read so far
  Read,           ///< the plan ends with a `Count`, and the next one begins with this operator
  Interpret,      ///< such calls cannot be fused at all; the plan says so, and keeps its guards
  TraceAgain,     ///< the trace has learnt what it should have done earlier
  InterpretOnce,  ///< this call raises an error or is being captured, and nothing is learnt from it
};

/// What a plan counts in a tensor, for the host to read.
enum class Question : uint8_t { Nonzeros, Repeats, Misplaced, Singular };

struct Count {
  TensorRef subject;
  Question question;
  Value total;  ///< an int64 without axes
};

/// Unwinds a lowering, which is one expression. The tracer makes a return value of it.
struct Unsupported : std::runtime_error {
  explicit Unsupported(const std::string& reason, Remedy remedy = Remedy::Cut)
      : std::runtime_error(reason), remedy(remedy) {}
  Remedy remedy;
  std::optional<Count> count;
};

/// The user is told the `reason` for which the `condition` can be false.
inline void supported_if(bool condition, const char* reason) {
  if (!condition) {
    throw Unsupported(reason);
  }
}

}  // namespace jitfuse::aten
