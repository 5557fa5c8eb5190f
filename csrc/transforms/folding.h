#pragma once

#include <unordered_map>

#include "ir/builder.h"

namespace jitfuse::transforms {

/// Adds arithmetic to a graph, less what the zeros that jitfuse itself has put there make needless.
/// It also adds the terms of sums before it reduces them, so that there are fewer reductions:
///
///   sum(a) + 2 * sum(b)   =>   sum(a + 2 * b)
class Folder {
 public:
  explicit Folder(ir::Graph& graph) : graph_(graph) {}

  /// `node` is pointwise. If it has no operand of its `shape`, the result is broadcast.
  Value apply(ir::Node node);
  Value add(Value a, Value b);
  /// The sum over `axes`, which are dropped. It joins only sums of the same `stage`, whose terms
  /// are at hand at the same time.
  Value sum(Value terms, const std::vector<int>& axes, int stage);

 private:
  struct Summand {
    Value terms;
    std::vector<int> axes;
    int stage = 0;
  };
  /// A value as a total of sums, and of something else if `rest` has a graph.
  struct Total {
    std::vector<Summand> sums;
    Value rest;
  };

  bool is_zero(Id id, ir::Zero kind) const;
  bool adds_nothing(Id id) const;
  std::optional<Value> fold(const ir::Node& node);
  /// `value` times a finite constant, if it has sums to take that.
  std::optional<Value> scale_sums(Id factor, Id value);
  Value reduced(Total total);

  ir::Graph& graph_;
  std::unordered_map<Id, Total> totals_;
};

}  // namespace jitfuse::transforms
