#include "fusion/joining.h"

#include <algorithm>

#include "ir/builder.h"
#include "ir/simplify.h"

namespace jitfuse::fusion {

Traffic traffic_of(const Segment& segment) {
  Traffic traffic;
  const ir::Graph& graph = segment.program.graph;
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Load) {
      traffic.read.insert(segment.buffers[graph[id].buffer()]);
    }
  }
  for (const ir::Store& store : segment.program.stores) {
    traffic.written.insert(segment.buffers[store.buffer]);
  }
  return traffic;
}

bool intersect(const std::set<int>& a, const std::set<int>& b) {
  return std::ranges::any_of(a, [&](int each) { return b.contains(each); });
}

bool can_move(std::span<const Traffic> traffic, size_t from, size_t to) {
  const Traffic& own = traffic[from];
  for (size_t at = std::min(from, to) + 1; at < std::max(from, to); ++at) {
    const auto& [read, written] = traffic[at];
    if (intersect(own.written, read) || intersect(own.read, written) ||
        intersect(own.written, written)) {
      return false;
    }
  }
  return true;
}

const ir::Store* store_into(const Segment& segment, int buffer) {
  for (const ir::Store& store : segment.program.stores) {
    if (segment.buffers[store.buffer] == buffer) {
      return &store;
    }
  }
  return nullptr;
}

std::vector<int> append(Segment& whole, const Segment& later,
                        const std::function<Id(ir::Node)>& copy) {
  std::vector<const ir::Store*> homes;
  std::vector<int> numbers;
  for (size_t at = 0; at < later.buffers.size(); ++at) {
    homes.push_back(store_into(whole, later.buffers[at]));
    const auto place = std::ranges::find(whole.buffers, later.buffers[at]);
    numbers.push_back(static_cast<int>(place - whole.buffers.begin()));
    if (place == whole.buffers.end()) {
      whole.buffers.push_back(later.buffers[at]);
      whole.program.buffers.push_back(later.program.buffers[at]);
    }
  }
  std::vector<Id> copies;
  for (Id id = 0; id < later.program.graph.size(); ++id) {
    ir::Node node = later.program.graph[id];
    for (Id& operand : node.operands) {
      operand = copies[operand];
    }
    if (const ir::Store* home = node.op == Op::Load ? homes[node.buffer()] : nullptr) {
      const Value value{&whole.program.graph, home->value};
      copies.push_back(
          reindex(value, node.shape, unravel(node.indices[0], value.shape(), home->order)).id);
    } else {
      node.attribute =
          node.op == Op::Load ? ir::BufferNumber(numbers[node.buffer()]) : node.attribute;
      copies.push_back(copy(std::move(node)));
    }
  }
  for (ir::Store store : later.program.stores) {
    store.value = copies[store.value];
    store.buffer = numbers[store.buffer];
    whole.program.stores.push_back(std::move(store));
  }
  return numbers;
}

void drop_unread_stores(Segment& segment, std::span<const Traffic> traffic, int given_buffers) {
  std::erase_if(segment.program.stores, [&](const ir::Store& store) {
    const int buffer = segment.buffers[store.buffer];
    return buffer >= given_buffers && std::ranges::none_of(traffic, [&](const Traffic& each) {
             return each.read.contains(buffer);
           });
  });
}

}  // namespace jitfuse::fusion
