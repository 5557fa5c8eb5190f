#include "backward/wiring.h"

namespace jitfuse {

Wiring::Wiring(const autodiff::Function& function) : receivers(function.outputs.size()) {
  std::map<BitSet, size_t> by_outputs;
  for (int input = 0; input < std::ssize(function.inputs); ++input) {
    const size_t number =
        by_outputs.try_emplace(function.arrivals[input], by_outputs.size()).first->second;
    senders.resize(by_outputs.size());
    senders[number].inputs.push_back(input);
  }
  for (int output = 0; output < std::ssize(function.outputs); ++output) {
    for (int number = 0; number < std::ssize(senders); ++number) {
      if (function.arrivals[senders[number].inputs[0]].contains(output)) {
        senders[number].outputs.push_back(output);
        receivers[output].push_back(number);
      }
    }
  }
}

}  // namespace jitfuse
