// What a library step computes. ATen runs these, on operands that lie in memory.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace jitfuse::ir {

/// a[m, k], b[k, n] and perhaps a bias[n]; or a[batch, m, k] and b[batch, k, n].
struct Matmul {
  bool operator==(const Matmul&) const = default;
};

/// Forward takes an input, a weight, and perhaps a bias of their rank, which passes no gradient.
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

/// Any pure operator of the dispatcher. It takes the tensors among its arguments, in their order.
struct Foreign {
  std::string name;
  std::shared_ptr<const BoxedCall> call;
  bool is_custom = false;  ///< so it may do work on the host, which a graph would leave out
  bool is_guess = false;   ///< the results' sizes are, so each call tests them

  bool operator==(const Foreign&) const = default;
};

struct Routine {
  std::variant<Matmul, Convolution, Attention, Foreign> kind;
  bool backward = false;

  bool operator==(const Routine&) const = default;
};

inline std::string name_of(const Routine& routine) {
  if (const auto* foreign = std::get_if<Foreign>(&routine.kind)) {
    return foreign->name;
  }
  constexpr std::array kKinds = {"matmul", "convolution", "attention"};
  return std::string(kKinds[routine.kind.index()]) + (routine.backward ? "_backward" : "");
}

/// One result of a routine, which is expected to be dense with its axes in `order`.
struct LibraryResult {
  Routine routine;
  std::vector<int> order;

  bool operator==(const LibraryResult&) const = default;
};

}  // namespace jitfuse::ir
