#include "ir/program.h"

#include <algorithm>

#include "ir/simplify.h"

namespace jitfuse::ir {

Layout layout_of(const Graph& graph, const Store& store) {
  return store.part ? *store.part : Layout{0, dense_strides(graph[store.value].shape, store.order)};
}

std::optional<Layout> strided(const Size& offset, const Shape& shape) {
  std::vector<Size> corner(shape.size());
  Layout layout{substitute(offset, corner)};
  for (Size& coordinate : corner) {
    coordinate = 1;
    layout.strides.push_back(substitute(offset, corner) - layout.offset);
    coordinate = 0;
  }
  const bool fits = layout.offset + dot(axes_of(shape), layout.strides) == offset &&
                    std::ranges::all_of(layout.strides, is_nonnegative);
  return fits ? std::optional(std::move(layout)) : std::nullopt;
}

Size offset_of(const Graph& graph, const Store& store) {
  const Layout layout = layout_of(graph, store);
  return layout.offset + dot(axes_of(graph[store.value].shape), layout.strides);
}

bool has_unrepeatable_store(const Program& program) {
  const Graph& graph = program.graph;
  std::set<Region> overwritten;
  for (const Store& store : program.stores) {
    if (puts(graph[store.value].op)) {
      return true;
    }
    for (const int64_t region : store.overwritten) {
      overwritten.emplace(store.buffer, region);
    }
  }
  for (Id id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Load && overwritten.contains(region_of(graph[id]))) {
      return true;
    }
  }
  return false;
}

bool calls_library(const Program& program) {
  const std::vector<bool> live = live_nodes(program);
  for (Id id = 0; id < program.graph.size(); ++id) {
    if (live[id] && program.graph[id].op == Op::Library) {
      return true;
    }
  }
  return false;
}

std::vector<bool> live_nodes(const Program& program) {
  std::vector<bool> live(program.graph.size());
  for (const Store& store : program.stores) {
    live[store.value] = true;
  }
  for (Id id = program.graph.size() - 1; id >= 0; --id) {
    if (live[id]) {
      for (const Id operand : program.graph[id].operands) {
        live[operand] = true;
      }
    }
  }
  return live;
}

std::vector<int> count_uses(const Program& program) {
  const std::vector<bool> live = live_nodes(program);
  std::vector<int> uses(live.size());
  for (Id id = 0; id < program.graph.size(); ++id) {
    for (const Id operand : program.graph[id].operands) {
      uses[operand] += live[id] ? 1 : 0;
    }
  }
  for (const Store& store : program.stores) {
    ++uses[store.value];
  }
  return uses;
}

Program transform(const Program& program, const std::function<Id(Graph&, Id, Node)>& copy) {
  Program result{{}, program.buffers, program.stores};
  const std::vector<bool> live = live_nodes(program);
  std::vector<Id> copies(live.size());
  for (Id id = 0; id < program.graph.size(); ++id) {
    if (live[id]) {
      Node node = program.graph[id];
      for (Id& operand : node.operands) {
        operand = copies[operand];
      }
      copies[id] = copy(result.graph, id, std::move(node));
    }
  }
  for (Store& store : result.stores) {
    store.value = copies[store.value];
  }
  return result;
}

namespace {

/// `adjust` may change each node first.
Program resolved(const Program& program, const Guards& guards,
                 const std::function<void(Node&)>& adjust) {
  Program result = transform(program, [&](Graph& graph, Id /*old*/, Node node) {
    adjust(node);
    node.shape = guards.resolve(node.shape);
    for (Size& index : node.indices) {
      index = recombine(guards.resolve(index));
    }
    return graph.add(std::move(node));
  });
  for (Store& store : result.stores) {
    if (store.part) {
      store.part = {guards.resolve(store.part->offset), guards.resolve(store.part->strides)};
    }
  }
  for (Buffer& buffer : result.buffers) {
    buffer.length = guards.resolve(buffer.length);
  }
  return result;
}

}  // namespace

Program specialize_part(const Program& program, const Guards& guards) {
  return resolved(program, guards, [](Node& /*node*/) {});
}

Program specialize(const Program& program, const Guards& guards) {
  std::set<int> written;
  for (const Store& store : program.stores) {
    written.insert(store.buffer);
  }
  // The region of a buffer that nothing writes makes no difference, and would keep equal loads
  // apart.
  return resolved(program, guards, [&](Node& node) {
    if (node.op == Op::Load && !written.contains(node.buffer())) {
      node.constant = int64_t{0};
    }
  });
}

}  // namespace jitfuse::ir
