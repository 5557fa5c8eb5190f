#include "fusion/tasks.h"

#include <algorithm>

#include "ir/simplify.h"
#include "schedule/reach.h"

namespace jitfuse::fusion {
namespace {

class Lister {
 public:
  Lister(const ir::Program& program, std::vector<Storage> storage, const Pins& pins)
      : program_(program),
        graph_(program.graph),
        pins_(pins),
        agenda_{program.buffers, std::move(storage)},
        users_(graph_.size()) {
    const std::vector<bool> live = live_nodes(program);
    for (Id id = 0; id < graph_.size(); ++id) {
      for (const Id operand : graph_[id].operands) {
        users_[operand] += live[id] ? 1 : 0;
      }
    }
    for (const ir::Store& store : program.stores) {
      ++users_[store.value];
    }
  }

  Agenda run(const std::set<int>& deferred) {
    for (const int request : deferred) {
      Storage& how = agenda_.storage[program_.stores[request].value];
      how = std::max(how, Storage::Stored);
    }
    for (int request = 0; request < std::ssize(program_.stores); ++request) {
      if (!deferred.contains(request)) {
        fill({program_.stores[request], request}, /*stays=*/true);
      }
    }
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      if (agenda_.storage[id] != Storage::None) {
        build(id);
      }
    }
    sort_tasks();
    for (const int request : deferred) {
      agenda_.tasks.push_back({program_.stores[request], request, /*copies=*/true});
    }
    for (const auto& [id, home] : homes_) {
      agenda_.homes.emplace(id, home.store);
    }
    return std::move(agenda_);
  }

 private:
  bool can_be_home(const ir::Store& store) const {
    const auto pin = pins_.find(store.value);
    return pin == pins_.end() ||
           (!store.part && offset_of(graph_, store) ==
                               offset_of(graph_, {store.value, store.buffer, pin->second}));
  }

  /// Sees to it that the task's place gets its value. If the value `stays` there, it is a home.
  void fill(Task task, bool stays) {
    const Id value = task.store.value;
    if (stays && agenda_.storage[value] != Storage::None && !homes_.contains(value) &&
        can_be_home(task.store)) {
      homes_.emplace(value, std::move(task));
      return;
    }
    task.copies = agenda_.storage[value] > Storage::Stored;
    agenda_.tasks.push_back(std::move(task));
  }

  /// The same for a place that a scatter will update. It can be the home of what nobody else reads.
  void lend(Task task) {
    const bool is_private = users_[task.store.value] == 1;
    if (is_private) {
      transient_.insert(task.store.value);
    }
    fill(std::move(task), is_private);
  }

  void build(Id id) {
    const ir::Node& node = graph_[id];
    if (!homes_.contains(id)) {
      homes_[id] = {{id, static_cast<int>(agenda_.buffers.size()),
                     pins_.contains(id) ? pins_.at(id) : preferred_order(node)}};
      agenda_.buffers.push_back({node.dtype, product(node.shape), 0});
    }
    Task home = homes_.at(id);
    home.builds.push_back(id);
    if (agenda_.storage[id] != Storage::Assembled) {
      agenda_.tasks.push_back(std::move(home));
    } else if (node.op == Op::Scatter) {
      build_scatter(std::move(home));
    } else if (node.op == Op::Concat) {
      build_concat(home);
    } else {
      build_assembly(home);
    }
  }

  void build_concat(const Task& home) {
    const ir::Node& node = graph_[home.store.value];
    const ir::Layout whole = layout_of(graph_, home.store);
    const std::vector<Size> bounds = schedule::piece_bounds(graph_, node);
    for (size_t at = 0; at < node.operands.size(); ++at) {
      Task piece = home;
      piece.store.value = node.operands[at];
      piece.store.part = {whole.offset + bounds[at] * whole.strides[node.axis()], whole.strides};
      if (transient_.contains(home.store.value)) {
        lend(std::move(piece));
      } else {
        fill(std::move(piece), /*stays=*/true);
      }
    }
  }

  /// A part that lies in strides is no home: those who update or read it would waste accesses.
  void build_assembly(const Task& home) {
    const ir::Node& node = graph_[home.store.value];
    const Size offset = offset_of(graph_, home.store);
    const size_t rank = node.shape.size();
    for (size_t at = 0; at < node.operands.size(); ++at) {
      Task part = home;
      const Shape& shape = graph_[part.store.value = node.operands[at]].shape;
      const auto coordinates = std::span(node.indices).subspan(at * rank, rank);
      const ir::Layout layout = ir::strided(substitute(offset, coordinates), shape).value();
      part.store.part = layout;
      part.store.order = shape == node.shape ? home.store.order : ir::natural_order(shape.size());
      fill(std::move(part),
           !transient_.contains(home.store.value) && !shape.empty() && layout.strides.back() == 1);
    }
  }

  void build_scatter(Task home) {
    const Id id = home.store.value;
    const Id base = graph_[id].operands[0];
    const Id put = graph_[id].operands[1];
    const ir::Node& first = graph_[base];
    if (first.op != Op::Load || first.buffer() != home.store.buffer ||
        first.indices[0] != offset_of(graph_, home.store)) {
      Task start = home;
      start.store.value = base;
      start.builds = {id};
      lend(std::move(start));
    }
    home.store.part = layout_of(graph_, home.store);
    home.store.value = put;
    if (graph_[put].shape.size() != home.store.order.size()) {
      home.store.order = ir::natural_order(graph_[put].shape.size());
    }
    home.updates = id;
    agenda_.tasks.push_back(std::move(home));
  }

  /// A value's generation is how many overwritten inputs it is read through, one after the other.
  /// Whatever can do without the next of them goes first, while the old contents are there.
  void sort_tasks() {
    std::vector<int> before(graph_.size());
    const auto after = [&](Id id) {
      const auto home = homes_.find(id);
      return before[id] + (home != homes_.end() && !home->second.store.overwritten.empty() ? 1 : 0);
    };
    for (Id id = 0; id < graph_.size(); ++id) {
      for (const Id operand : graph_[id].operands) {
        before[id] = std::max(before[id], after(operand));
      }
    }
    const auto rank = [&](const Task& task) {
      const Id id = task.updates.value_or(task.store.value);
      return std::tuple(task.copies ? after(id) : before[id], !task.store.overwritten.empty(), id,
                        task.copies, task.builds.empty());
    };
    std::ranges::stable_sort(agenda_.tasks,
                             [&](const Task& a, const Task& b) { return rank(a) < rank(b); });
  }

  const ir::Program& program_;
  const ir::Graph& graph_;
  const Pins& pins_;
  Agenda agenda_;
  std::vector<int> users_;
  std::map<Id, Task> homes_;
  std::set<Id> transient_;
};

}  // namespace

Agenda list_tasks(const ir::Program& program, std::vector<Storage> storage, const Pins& pins,
                  const std::set<int>& deferred) {
  return Lister(program, std::move(storage), pins).run(deferred);
}

}  // namespace jitfuse::fusion
