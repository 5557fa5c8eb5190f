#include "schedule/iteration.h"

#include "ir/printer.h"
#include "support/text.h"

namespace jitfuse::schedule {
namespace {

constexpr const char* kBlock = "blockIdx.x";
constexpr const char* kThread = "threadIdx.x";

/// The steps from a shape's axes to loops, as lines.
class Steps {
 public:
  struct Loop {
    const char* name;
    Size extent;  ///< 0 for what is left
    const char* binding;
  };

  explicit Steps(Shape shape) : shape_(std::move(shape)) {
    line("domain (",
         join(ir::natural_order(shape_.size()), ", ",
              [&](int axis) { return str('i', axis, '{', shape_[axis], '}'); }),
         ')');
  }

  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += str("      ", parts..., '\n');
  }

  void merge_and_split(const std::vector<int>& axes, const char* name,
                       const std::vector<Loop>& loops) {
    line("merge (", join(axes, ", ", [](int axis) { return str('i', axis); }), ") -> ", name, '{',
         product(shape_, axes), '}');
    line("split ", name, " -> [",
         join(loops, ", ",
              [](const Loop& loop) {
                return str(loop.name, loop.extent == 0 ? "" : str('{', loop.extent, '}'), ": ",
                           loop.binding);
              }),
         ']');
  }

  const std::string& text() const { return text_; }

 private:
  Shape shape_;
  std::string text_;
};

class Annotator {
 public:
  Annotator(const ir::Program& program, const Guards& guards)
      : program_(program), graph_(program.graph), guards_(guards), domain_(domain_of(graph_)) {}

  /// The steps of each tensor that has loops of its own.
  std::map<Id, std::string> operator()(const Pointwise& s) const {
    return for_roots([&](Steps& steps, std::vector<int> order) {
      for (const int axis : s.unrolled_axes) {
        steps.line("bind i", axis, ": unrolled");
        std::erase(order, axis);
      }
      if (s.reuse > 1) {
        steps.line("split i", s.reused_axis, " -> [i", s.reused_axis, ", reuse{", s.reuse,
                   "}: unrolled]");
      }
      steps.merge_and_split(domain_ ? s.kept : order, "points",
                            {{"block", 0, kBlock},
                             {"unroll", s.unroll, "unrolled"},
                             {"thread", s.threads, kThread},
                             {"vector", s.vector_width, "vector"}});
    });
  }

  std::map<Id, std::string> operator()(const Transpose& s) const {
    const auto sweep = [&](Steps& steps, const std::vector<int>& along,
                           const std::vector<int>& across, int width) {
      const int rows = s.threads / (s.side / width);
      steps.merge_and_split(s.outer, "outer", {{"block", 0, kBlock}});
      steps.merge_and_split(
          across, "across",
          {{"block", 0, kBlock}, {"unroll", s.side / rows, "unrolled"}, {"thread", rows, kThread}});
      steps.merge_and_split(
          along, "along",
          {{"block", 0, kBlock}, {"thread", s.side / width, kThread}, {"vector", width, "vector"}});
    };
    auto all = for_roots([&](Steps& steps, const auto& /*order*/) {
      sweep(steps, s.written, s.read, s.written_width);
    });
    for (const Visit& load : transposed_loads(program_, s, guards_)) {
      Steps steps(graph_[program_.stores[0].value].shape);
      sweep(steps, s.read, s.written, s.read_width);
      steps.line("stage in shared memory [along{", s.side, "}, across{", s.side, "}]");
      steps.line(s.swizzled ? "swizzle across -> (across + along) % 32" : "no swizzle");
      all[load.node] = steps.text() + all[load.node];
    }
    return all;
  }

  std::map<Id, std::string> operator()(const Reduction& s) const { return rows(s, 0); }
  std::map<Id, std::string> operator()(const TwoWay& s) const { return rows(s, s.blocks); }

  std::map<Id, std::string> operator()(const Runs& s) const {
    return for_roots([&](Steps& steps, const auto& /*order*/) {
      steps.merge_and_split({0}, "sorted", {{"block", 0, kBlock}, {"step", s.length, "serial"}});
      steps.merge_and_split({1}, "columns", {{"block", 0, kBlock}, {"thread", s.threads, kThread}});
    });
  }

  std::map<Id, std::string> operator()(const TiledMatmul& s) const {
    return of_matmul(s, matmuls_of(graph_)[0]);
  }

  std::map<Id, std::string> operator()(const Chain& s) const {
    std::map<Id, std::string> all;
    for (size_t at = s.layers.size(); at-- > 0;) {
      all.merge(of_matmul(s.layers[at].matmul, matmuls_of(graph_)[at]));
    }
    return all;
  }

  std::map<Id, std::string> operator()(const Recurrence& s) const {
    std::map<Id, std::string> all;
    const auto add = [&](Id id, const Shape& shape) {
      Steps steps(shape);
      steps.line("repeat for ", s.steps, " steps");
      steps.merge_and_split(ir::natural_order(shape.size()), "elements",
                            {{"row", batch_of(graph_), kBlock},
                             {"unroll", 0, "unrolled"},
                             {"thread", s.threads, kThread}});
      all[id] = steps.text();
    };
    for (const ir::Store& store : program_.stores) {
      add(store.value, graph_[store.value].shape);
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (has_domain(graph_[id])) {
        add(id, graph_[graph_[id].operands[0]].shape);
      }
    }
    return all;
  }

  std::map<Id, std::string> of_matmul(const TiledMatmul& s, Id id) const {
    const ir::Node& node = graph_[id];
    const int row = static_cast<int>(node.shape.size()) - 2;
    const std::array lengths{s.tile.rows, s.tile.columns};
    const auto tile = [&](Steps& steps, int side) {
      steps.merge_and_split({row + side}, side == 0 ? "rows" : "columns",
                            {{"block", 0, kBlock}, {"tile", lengths[side], kThread}});
    };
    auto all = for_roots([&](Steps& steps, const auto& /*order*/) {
      steps.merge_and_split(ir::natural_order(row), "batch", {{"block", 0, kBlock}});
      tile(steps, 0);
      tile(steps, 1);
    });
    for (int side = 0; side < 2; ++side) {
      Steps steps(graph_[node.operands[side]].shape);
      tile(steps, side);
      steps.merge_and_split({row + 1 - side}, "k",
                            {{"step", 0, "serial"},
                             {"turn", s.tile.k / s.tile.splits, "unrolled"},
                             {"split", s.tile.splits, kThread}});
      steps.line("stage in shared memory, ", s.stages, " steps deep");
      steps.line("swizzle 16-byte chunk -> ",
                 s.tile.is_read_by_cores() ? "chunk ^ line % 8" : "(chunk + line) % 8");
      all[node.operands[side]] = steps.text();
    }
    return all;
  }

 private:
  template <class Fill>
  std::map<Id, std::string> for_roots(const Fill& fill) const {
    std::map<Id, std::string> all;
    const auto add = [&](Id id, const std::vector<int>& order) {
      Steps steps(domain_ ? domain_->shape : graph_[id].shape);
      fill(steps, order);
      all[id] = steps.text();
    };
    for (const ir::Store& store : program_.stores) {
      add(store.value, store.order);
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (has_domain(graph_[id])) {
        add(id, {});
      }
    }
    return all;
  }

  /// A persistent grid of so many `blocks` takes the rows in turns.
  std::map<Id, std::string> rows(const Reduction& s, const Size& blocks) const {
    constexpr std::array kSpans = {"one block", "cluster", kBlock};
    std::vector<Steps::Loop> kept{{"block", blocks, kBlock}, {"slot", s.slots(), kThread}};
    std::vector<Steps::Loop> reduced{{"step", 0, "serial"},
                                     {"part", s.parts, kSpans[static_cast<size_t>(s.span)]},
                                     {"unroll", s.unroll, "unrolled"},
                                     {"reducer", s.reducers, kThread}};
    (s.columns ? kept : reduced).push_back({"vector", s.vector_width, "vector"});
    if (blocks != 0) {
      kept.insert(kept.begin(), {"step", 0, "serial"});
    }
    return for_roots([&](Steps& steps, const auto& /*order*/) {
      steps.merge_and_split(s.kept, "rows", kept);
      steps.merge_and_split(s.reduced, "positions", reduced);
    });
  }

  const ir::Program& program_;
  const ir::Graph& graph_;
  const Guards& guards_;
  std::optional<Domain> domain_;
};

}  // namespace

std::string with_iteration_domains(const ir::Program& program, const Schedule& schedule,
                                   const Guards& guards) {
  const ir::Graph& graph = program.graph;
  const std::map<Id, std::string> own = std::visit(Annotator(program, guards), schedule.loops);
  const std::vector<bool> live = live_nodes(program);
  std::vector<std::set<Id>> hosts(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    for (const Id operand : live[id] ? graph[id].operands : std::vector<Id>()) {
      hosts[operand].merge(own.contains(id) ? std::set{id} : std::set(hosts[id]));
    }
  }
  return str(ir::Listing{.program = program, .note = [&](Id id) -> std::string {
                           if (const auto found = own.find(id); found != own.end()) {
                             return found->second;
                           }
                           if (graph[id].shape.empty()) {
                             return "";
                           }
                           Steps steps(graph[id].shape);
                           steps.line("inline in the loops of ", join(hosts[id], ", ", [](Id host) {
                                        return str('t', host);
                                      }));
                           return steps.text();
                         }});
}

}  // namespace jitfuse::schedule
