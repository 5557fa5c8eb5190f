#include "script/wiring.h"

namespace jitfuse::script {

Wiring::Wiring(const autodiff::Function& function, const BitSet& views) {
  std::map<BitSet, size_t> by_outputs;
  for (int input = 0; input < std::ssize(function.inputs); ++input) {
    const size_t number =
        by_outputs.try_emplace(function.arrivals[input], by_outputs.size()).first->second;
    senders.resize(by_outputs.size());
    senders[number].inputs.push_back(input);
  }
  std::map<std::vector<int>, size_t> by_senders;
  for (int output = 0; output < std::ssize(function.outputs); ++output) {
    std::vector<int> reached;
    for (int number = 0; number < std::ssize(senders); ++number) {
      if (function.arrivals[senders[number].inputs[0]].contains(output)) {
        senders[number].outputs.push_back(output);
        reached.push_back(number);
      }
    }
    const auto [known, is_new] = by_senders.try_emplace(reached, receivers.size());
    if (is_new || views.contains(output)) {
      receivers.push_back({{output}, std::move(reached)});
    } else {
      receivers[known->second].outputs.push_back(output);
    }
  }
}

}  // namespace jitfuse::script
