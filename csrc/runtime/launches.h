#pragma once

#include <algorithm>

#include "runtime/variant.h"

namespace jitfuse::runtime {

/// Launches with their arguments, in order: those that wait to be made, or that a graph holds.
class Launches : public Queue {
 public:
  void push(const Launch& launch, std::span<const Argument> arguments,
            const Description& /*kernel*/) override {
    launches_.push_back(launch);
    arguments_.insert(arguments_.end(), arguments.begin(), arguments.end());
    starts_.push_back(arguments_.size());
  }

  void clear() {
    launches_.clear();
    arguments_.clear();
    starts_.resize(1);
  }

  size_t size() const { return launches_.size(); }
  const Launch& operator[](size_t number) const { return launches_[number]; }
  std::span<const Argument> arguments(size_t number) const {
    return std::span(arguments_).subspan(starts_[number], starts_[number + 1] - starts_[number]);
  }

  bool has_functions_of(const Launches& other) const {
    return std::ranges::equal(launches_, other.launches_, {}, &Launch::function, &Launch::function);
  }

  /// Changes one launch, here and in the `graph` that holds these, unless it is the same already.
  void patch(CommandGraph& graph, size_t number, const Launch& launch,
             std::span<const Argument> given) {
    if (launch != launches_[number] || !std::ranges::equal(given, arguments(number))) {
      graph.change(number, launch, given);
      launches_[number] = launch;
      std::ranges::copy(given, arguments_.data() + starts_[number]);
    }
  }

 private:
  std::vector<Launch> launches_;
  std::vector<Argument> arguments_;
  std::vector<size_t> starts_{0};
};

}  // namespace jitfuse::runtime
