#include "compile/description.h"

#include <algorithm>

#include "fusion/cost_model.h"
#include "ir/simplify.h"

namespace jitfuse::compile {
namespace {

Size bytes_gathered(const ir::Program& program) {
  const ir::Graph& graph = program.graph;
  Size total;
  for (Id id = 0; id < graph.size(); ++id) {
    if (const ir::Node& node = graph[id];
        node.op == Op::Gather && graph[node.operands[0]].op == Op::Load) {
      total = total + minimum(product(node.shape), product(graph[node.operands[0]].shape)) *
                          bytes(node.dtype);
    }
  }
  return total;
}

}  // namespace

std::vector<OperatorCall> operators_of(const ir::Program& program) {
  if (const ir::Recurrence* loop = recurrence_of(program.graph[program.stores[0].value])) {
    return operators_of(*loop->step);
  }
  const std::vector<bool> live = live_nodes(program);
  std::vector<OperatorCall> operators;
  std::map<std::pair<const void*, std::string_view>, size_t> numbers;
  for (Id id = 0; id < program.graph.size(); ++id) {
    // A constant or a load is shared by all who use it, and has the origin of the first.
    const ir::Node& node = program.graph[id];
    if (!live[id] || node.operands.empty() || node.op == Op::Widen || !node.origin ||
        node.origin->name.empty()) {
      continue;
    }
    const auto [number, fresh] =
        numbers.try_emplace({node.origin->line.get(), node.origin->name}, operators.size());
    if (fresh) {
      operators.push_back({node.origin->name, node.origin->line});
    }
    if (node.op == Op::Gather || puts(node.op)) {
      operators[number->second].checks_indices = true;
    }
  }
  return operators;
}

std::string list_with_lines(const std::vector<OperatorCall>& operators) {
  std::vector<std::pair<std::string, std::vector<std::string>>> lines;
  for (const OperatorCall& each : operators) {
    const std::string place = str(locate(each.line));
    auto line = std::ranges::find(lines, place, [](const auto& known) { return known.first; });
    auto& names =
        (line != lines.end() ? *line : lines.emplace_back(place, std::vector<std::string>()))
            .second;
    if (std::ranges::count(names, each.name) == 0) {
      names.push_back(each.name);
    }
  }
  return join(lines, "", [](const auto& line) {
    return str("  ", join(line.second), " at ", line.first, '\n');
  });
}

Description::Description(const kernel::Kernel& kernel, std::span<const Scheduled> parts,
                         const DeviceProperties& device)
    : name(kernel.name),
      schedule(join(parts, "; ", [](const Scheduled& part) { return str(part.schedule); })),
      index_bits(8 * ir::bytes(kernel.index_type)),
      limits(device) {
  for (const Scheduled& part : parts) {
    std::ranges::copy(operators_of(part.program), std::back_inserter(operators));
    bytes = bytes + fusion::bytes_moved(part.program) + bytes_gathered(part.program);
    wanted_threads = std::max(wanted_threads, part.wanted_threads);
  }
  for (const kernel::Parameter& parameter : kernel.parameters) {
    parameters.push_back(kernel[parameter.name].spelling);
  }
}

}  // namespace jitfuse::compile
