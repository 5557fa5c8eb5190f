#include "ir/printer.h"

#include <algorithm>
#include <ostream>

#include "support/text.h"

namespace jitfuse::ir {
namespace {

/// All but the type of its result.
void print(std::ostream& out, const Node& node, const std::string& operands) {
  out << node.op;
  if (node.op == Op::Constant) {
    out << ' ' << to_string(node.constant, node.dtype);
  } else if (holds_alternative<BufferNumber>(node.attribute)) {
    out << " b" << node.buffer();
  } else if (node.op == Op::Library && node.library) {
    out << ' ' << name_of(node.library->routine) << '.' << node.result();
  }
  out << (node.operands.empty() ? "" : operands);
  if (holds_alternative<AxisNumber>(node.attribute)) {
    out << " along " << node.axis();
  } else if (holds_alternative<AxisBits>(node.attribute)) {
    std::vector<int> axes = natural_order(std::min<size_t>(node.indices.size(), 31));
    std::erase_if(axes, [&](int axis) { return !is_indexed(node, axis); });
    out << " along " << join(axes);
  }
  if (!node.indices.empty()) {
    out << " [" << join(node.indices) << ']';
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Node& node) {
  print(out, node, ' ' + join(node.operands, ", ", [](Id id) { return str("t", id); }));
  return out << " : " << node.dtype << '[' << join(node.shape) << ']';
}

std::ostream& operator<<(std::ostream& out, const Inline& value) {
  if (value.depth <= 0 || value.id < 0 || value.id >= value.graph.size()) {
    return out << 't' << value.id;
  }
  const Node& node = value.graph[value.id];
  const auto inner = [&](Id id) { return Inline{value.graph, id, value.depth - 1}; };
  print(out, node, str('(', join(node.operands, ", ", inner), ')'));
  return out;
}

std::ostream& operator<<(std::ostream& out, const Store& store) {
  out << 'b' << store.buffer;
  if (store.part) {
    out << '[' << store.part->offset << " in steps of " << join(store.part->strides) << ']';
  }
  return out << " = t" << store.value << " in order (" << join(store.order) << ')';
}

std::ostream& operator<<(std::ostream& out, const Listing& listing) {
  const Program& program = listing.program;
  const Graph& graph = program.graph;
  const bool whole = std::ranges::all_of(
      program.stores, [&](const Store& s) { return s.value >= 0 && s.value < graph.size(); });
  const std::vector<bool> live = whole ? live_nodes(program) : std::vector(graph.size(), true);
  const auto is_shown = [&](Id id) { return live[id] || listing.with_unused; };
  std::set<int> inputs;
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_shown(id) && graph[id].op == Op::Load && graph[id].buffer() >= 0 &&
        graph[id].buffer() < std::ssize(program.buffers)) {
      inputs.insert(graph[id].buffer());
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
    if (is_shown(id)) {
      out << "  t" << id << " = " << graph[id] << (live[id] ? "\n" : "  (unused)\n")
          << (listing.note && live[id] ? listing.note(id) : "");
    }
  }
  return out << "}\n";
}

std::ostream& operator<<(std::ostream& out, const Program& program) {
  return out << Listing{program};
}

}  // namespace jitfuse::ir
