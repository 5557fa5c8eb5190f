#include "autodiff/paths.h"

#include <ranges>

#include "autodiff/functions.h"

namespace jitfuse::autodiff {

std::unordered_map<ir::Id, Span> spans_of(const ir::Graph& marked, const Function& function) {
  std::unordered_map<ir::Id, Span> spans;
  for (size_t at = 0; at < function.inputs.size(); ++at) {
    spans[function.inputs[at]].inputs.insert(at);
  }
  for (size_t at = 0; at < function.outputs.size(); ++at) {
    spans[function.outputs[at].value].outputs.insert(at);
  }
  const auto active_inputs = [&](ir::Id id) {
    return inputs_of(marked[id]) |
           std::views::filter([&](ir::Id each) { return marked.is_active(each); });
  };
  for (const ir::Id id : function.body) {
    for (const ir::Id input : active_inputs(id)) {
      spans[id].inputs |= spans[input].inputs;
    }
  }
  for (const ir::Id id : std::views::reverse(function.body)) {
    for (const ir::Id input : active_inputs(id)) {
      spans[input].outputs |= spans[id].outputs;
    }
  }
  return spans;
}

}  // namespace jitfuse::autodiff
