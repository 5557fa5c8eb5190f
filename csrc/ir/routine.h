// What a step computes from operands that lie in memory. ATen runs all these but a recurrence.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/size.h"

namespace jitfuse::ir {

class Guards;
struct Program;
struct Value;

/// a[m, k], b[k, n] and perhaps a bias[n]; or a[batch, m, k] and b[batch, k, n].
struct Matmul {
  bool operator==(const Matmul&) const = default;
};

/// Forward takes an input, a weight, and perhaps a bias of their rank, which passes no gradient.
/// If it `rectifies` it has a bias, may add a fourth operand, and ends with a ReLU.
/// Backward takes a gradient before the first two, and gives theirs.
struct Convolution {
  std::vector<int64_t> stride;
  std::vector<int64_t> padding;
  std::vector<int64_t> dilation;
  bool transposed = false;
  std::vector<int64_t> output_padding;
  int64_t groups = 1;
  /// A traced model has its own cuDNN settings: benchmark, deterministic, enabled, and TF32.
  std::optional<std::array<bool, 4>> cudnn;
  bool rectifies = false;

  bool operator==(const Convolution&) const = default;
};

/// PyTorch's number of a backend, by the sizes of the calls that have used it.
struct AttentionBackends {
  std::mutex mutex;
  std::optional<int> usual;
  std::map<std::array<int64_t, 4>, int> others;
};

/// Forward takes query, key, value and perhaps a mask, and gives the result and the log-sum-exp of
/// each row of scores. Backward takes a gradient and those two before them, and gives three.
struct Attention {
  bool causal = false;
  std::optional<double> scale;
  bool grouped = false;  ///< several heads of queries share one of keys and values
  /// Under gradients, forward tells backward through this which kernels it has used.
  std::shared_ptr<AttentionBackends> backends;

  bool operator==(const Attention&) const = default;
};

/// The operator and its other arguments, which eager/routines.h defines.
struct BoxedCall;

/// An argument that is the size of each result along `axis`.
struct SizeArgument {
  size_t at;
  int axis;
};

/// Builds the results of a call in another way, from its operands. It may give none.
using Rewriting = std::function<std::vector<Value>(const std::vector<Value>&, Guards&)>;

/// Any pure operator of the dispatcher. It takes the tensors among its arguments, in their order.
struct Foreign {
  std::string name;
  std::shared_ptr<const BoxedCall> call;
  bool is_custom = false;  ///< so it may do work on the host, which a graph would leave out
  bool is_guess = false;   ///< the results' sizes are, so each call tests them
  std::shared_ptr<const Rewriting> as_recurrences;

  bool operator==(const Foreign&) const = default;
};

/// A loop over time, for a kernel of our own. Each operand is a dense buffer of the `step`, whose
/// stores are the next value of each state, and then one for each result. A result is the stack of
/// these over time, or if it has no more axes than they have, the last.
struct Recurrence {
  enum class Role : uint8_t {
    State,     ///< the operand is its first value
    Sequence,  ///< its first axis is time, and a step sees one item
    Fixed,
  };
  Size steps;
  bool reversed = false;  ///< time runs from the last item to the first
  std::vector<Role> roles;
  std::shared_ptr<const Program> step;

  int states() const { return static_cast<int>(std::ranges::count(roles, Role::State)); }
  bool operator==(const Recurrence&) const = default;
};

struct Routine {
  std::variant<Matmul, Convolution, Attention, Recurrence, Foreign> kind;
  bool backward = false;

  bool operator==(const Routine&) const = default;
};

inline std::string name_of(const Routine& routine) {
  if (const auto* foreign = std::get_if<Foreign>(&routine.kind)) {
    return foreign->name;
  }
  constexpr std::array kKinds = {"matmul", "convolution", "attention", "recurrence"};
  return std::string(kKinds[routine.kind.index()]) + (routine.backward ? "_backward" : "");
}

/// One result of a routine, which is expected to be dense with its axes in `order`.
struct LibraryResult {
  Routine routine;
  std::vector<int> order;

  bool operator==(const LibraryResult&) const = default;
};

}  // namespace jitfuse::ir
