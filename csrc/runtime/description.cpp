#include "runtime/description.h"

#include <algorithm>

#include "fusion/cost_model.h"
#include "ir/simplify.h"
#include "runtime/built.h"

namespace jitfuse::runtime {

namespace {

ir::Size bytes_gathered(const ir::Program& program) {
  const ir::Graph& graph = program.graph;
  ir::Size total;
  for (ir::Id id = 0; id < graph.size(); ++id) {
    if (const ir::Node& node = graph[id];
        node.op == ir::Op::Gather && graph[node.operands[0]].op == ir::Op::Load) {
      total = total + minimum(product(node.shape), product(graph[node.operands[0]].shape)) *
                          bytes(node.dtype);
    }
  }
  return total;
}

}  // namespace

std::vector<Operator> operators_of(const ir::Program& program) {
  const std::vector<bool> live = live_nodes(program);
  std::vector<Operator> operators;
  std::map<std::pair<const void*, std::string_view>, size_t> numbers;
  for (ir::Id id = 0; id < program.graph.size(); ++id) {
    // A constant or a load is shared by all who use it, and has the origin of the first.
    const ir::Node& node = program.graph[id];
    if (!live[id] || node.operands.empty() || node.op == ir::Op::Widen || !node.origin ||
        node.origin->name.empty()) {
      continue;
    }
    const auto [number, fresh] =
        numbers.try_emplace({node.origin->line.get(), node.origin->name}, operators.size());
    if (fresh) {
      operators.push_back({node.origin->name, node.origin->line});
    }
    if (node.op == ir::Op::Gather || puts(node.op)) {
      operators[number->second].checks_indices = true;
    }
  }
  return operators;
}

std::string list_with_lines(const std::vector<Operator>& operators) {
  std::vector<std::pair<std::string, std::vector<std::string>>> lines;
  for (const Operator& each : operators) {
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

Description::Description(const Built& built, const DeviceProperties& device)
    : name(built.kernel.name),
      schedule(join(built.parts, "; ", [](const Scheduled& part) { return str(part.schedule); })),
      index_bits(8 * ir::bytes(built.kernel.index_type)),
      limits(device),
      folded_blocks(built.folded_blocks) {
  for (const Scheduled& part : built.parts) {
    std::ranges::copy(operators_of(part.program), std::back_inserter(operators));
    bytes = bytes + fusion::bytes_moved(part.program) + bytes_gathered(part.program);
    wanted_threads = std::max(wanted_threads, part.wanted_threads);
  }
  for (const kernel::Parameter& parameter : built.kernel.parameters) {
    parameters.push_back(built.kernel[parameter.name].spelling);
  }
}

}  // namespace jitfuse::runtime
