#include "ir/printer.h"

#include <algorithm>
#include <ostream>

#include "support/text.h"

namespace jitfuse::ir {

std::ostream& operator<<(std::ostream& out, const Node& node) {
  out << node.op;
  if (node.op == Op::Constant) {
    out << ' ' << to_string(node.constant, node.dtype);
  } else if (node.op == Op::Load) {
    out << " b" << node.tag;
  } else if (node.library) {
    constexpr std::array kRoutines = {"product", "convolution", "attention"};
    const Routine& routine = node.library->routine;
    out << ' ' << kRoutines[routine.kind.index()] << (routine.backward ? "_backward." : ".")
        << node.tag;
  }
  if (!node.operands.empty()) {
    out << ' ' << join(node.operands, ", ", [](Id id) { return str("t", id); });
  }
  if (node.op == Op::Concat || node.op == Op::CumSum) {
    out << " along " << node.tag;
  }
  if (node.op == Op::Gather || puts(node.op)) {
    std::vector<int> axes = natural_order(node.indices.size());
    std::erase_if(axes, [&](int axis) { return !is_indexed(node, axis); });
    out << " along " << join(axes);
  }
  if (!node.indices.empty()) {
    out << " [" << join(node.indices) << ']';
  }
  return out << " : " << node.dtype << '[' << join(node.shape) << ']';
}

std::ostream& operator<<(std::ostream& out, const Store& store) {
  out << 'b' << store.buffer;
  if (store.part) {
    out << '[' << store.part->offset << " in steps of " << join(store.part->strides) << ']';
  }
  return out << " = t" << store.value << " in order (" << join(store.order) << ')';
}

std::ostream& operator<<(std::ostream& out, const Program& program) {
  const Graph& graph = program.graph;
  const bool whole = std::all_of(program.stores.begin(), program.stores.end(), [&](const Store& s) {
    return s.value >= 0 && s.value < graph.size();
  });
  const std::vector<bool> shown = whole ? live_nodes(program) : std::vector(graph.size(), true);
  std::set<int> inputs;
  for (Id id = 0; id < graph.size(); ++id) {
    if (shown[id] && graph[id].op == Op::Load && graph[id].tag >= 0 &&
        graph[id].tag < std::ssize(program.buffers)) {
      inputs.insert(graph[id].tag);
    }
  }
  out << "Inputs:\n";
  for (const int input : inputs) {
    const Buffer& buffer = program.buffers[input];
    out << "  b" << input << " : " << buffer.dtype << '[' << buffer.length << "]\n";
  }
  out << "Outputs:\n";
  for (const Store& store : program.stores) {
    out << "  " << store << '\n';
  }
  out << "%kernel_math {\n";
  for (Id id = 0; id < graph.size(); ++id) {
    if (shown[id]) {
      out << "  t" << id << " = " << graph[id] << '\n';
    }
  }
  return out << "}\n";
}

}  // namespace jitfuse::ir
