#include "autodiff/paths.h"

#include <ranges>

#include "autodiff/functions.h"

namespace jitfuse::autodiff {

std::unordered_map<Id, Span> spans_of(const ir::Graph& marked, const Function& function) {
  std::unordered_map<Id, Span> spans;
  for (size_t at = 0; at < function.inputs.size(); ++at) {
    spans[function.inputs[at]].inputs.insert(at);
  }
  for (size_t at = 0; at < function.outputs.size(); ++at) {
    spans[function.outputs[at].value].outputs.insert(at);
  }
  const auto active_inputs = [&](Id id) {
    return inputs_of(marked[id]) |
           std::views::filter([&](Id each) { return marked.is_active(each); });
  };
  for (const Id id : function.body) {
    for (const Id input : active_inputs(id)) {
      spans[id].inputs |= spans[input].inputs;
    }
  }
  for (const Id id : std::views::reverse(function.body)) {
    for (const Id input : active_inputs(id)) {
      spans[input].outputs |= spans[id].outputs;
    }
  }
  return spans;
}

}  // namespace jitfuse::autodiff
