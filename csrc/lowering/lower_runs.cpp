#include <algorithm>

#include "ir/simplify.h"
#include "lowering/lowering.h"

namespace jitfuse::kernel {
namespace {

class RunLowering {
 public:
  RunLowering(KernelBuilder& builder, const schedule::Runs& schedule)
      : builder_(builder),
        graph_(builder.program.graph),
        schedule_(schedule),
        put_(*schedule::ordered_put(builder.program)),
        axes_(axes_of(put_.shape)) {}

  void run() {
    Kernel& kernel = builder_.kernel;
    const Size& rows = put_.shape[0];
    const Size& columns = put_.shape[1];
    const Size points = builder_.unique(ceil_quotient(rows, schedule_.length) * columns, 1);
    kernel.blocks = ceil_quotient(points, schedule_.threads);
    const Size point = builder_.define(
        "point", schedule_.threads * builder_.block + builder_.thread, points, kernel.body);
    If inside{point, points};
    Block& body = inside.then;
    column_ = builder_.define("column", remainder(point, columns), columns, body);
    const Size first =
        builder_.define("first", schedule_.length * quotient(point, columns), 0, body);
    const Size count = builder_.define("count", minimum(rows - first, schedule_.length), 0, body);
    for (const ir::Store& store : builder_.program.stores) {
      const ir::Node& node = graph_[store.value];
      const bool is_summed = has_order(node) && node.operands[1] == put_.operands[1] &&
                             node.indices[0] == put_.indices[0];
      sums_.push_back(is_summed
                          ? std::optional(builder_.evaluator.array_for(store.value, "run", 1, body))
                          : std::nullopt);
      if (is_summed) {
        body.emplace_back(
            Store{*sums_.back(), 0, Literal{ir::convert(0.0, node.dtype), node.dtype}});
      }
    }
    Repeat loop{kernel.declare("step", Kind::Value, kernel.index_type), count};
    const Size step = Size::variable(loop.index, 0);
    const Size goes_on = builder_.define("goes_on", minimum(count - step - 1, 1), 2, loop.body);
    take_row(first + step, goes_on, loop.body);
    body.emplace_back(std::move(loop));
    kernel.body.emplace_back(std::move(inside));
  }

 private:
  Placement at_row(const Size& row) const {
    return KernelBuilder::place(put_.shape, {{0}, {1}}, {row, column_});
  }

  /// Operand `number` of the scatter, as an index below `extent`.
  Size index_at(const Size& row, size_t number, const Size& extent, Block& block) {
    const Placement placement = at_row(row);
    Scope scope{&placement, &block};
    return builder_.evaluator.index({put_.operands[number], axes_}, extent, put_, scope);
  }

  /// Loads come first, so that they are in flight together. Those of a concatenation's pieces wait.
  void load_all(Scope& scope) {
    std::vector<schedule::Visit> pending;
    for (const ir::Store& store : builder_.program.stores) {
      const ir::Node& node = graph_[store.value];
      pending.push_back({puts(node.op) ? node.operands[0] : store.value, axes_});
    }
    std::set<schedule::Visit> seen;
    for (size_t next = 0; next < pending.size(); ++next) {
      const schedule::Visit visit = pending[next];
      const Op op = graph_[visit.node].op;
      if (op == Op::Load || op == Op::Gather) {
        builder_.evaluator.evaluate(visit, scope);
      } else if (op != Op::Concat && seen.insert(visit).second) {
        std::ranges::move(operands_of(graph_, visit), std::back_inserter(pending));
      }
    }
  }

  void take_row(const Size& position, const Size& goes_on, Block& block) {
    const Size& targets = put_.indices[0];
    const Placement placement = at_row(index_at(position, 2, put_.shape[0], block));
    const Size next =
        index_at(index_at(position + goes_on, 2, put_.shape[0], block), 1, targets, block);
    Scope scope{&placement, &block};
    Evaluator& evaluator = builder_.evaluator;
    const Size own = evaluator.index({put_.operands[1], axes_}, targets, put_, scope);
    load_all(scope);
    // It wraps, and is 0 only if the next row goes to the same place.
    If ends{0, builder_.define("change", own - next + (1 - goes_on), 0, block)};
    Scope flush{&placement, &ends.then, &scope};
    for (size_t at = 0; at < sums_.size(); ++at) {
      const ir::Store& store = builder_.program.stores[at];
      if (!sums_[at]) {
        evaluator.store(store, axes_, scope);
        continue;
      }
      const DType dtype = graph_[store.value].dtype;
      const Operand term = evaluator.evaluate({graph_[store.value].operands[0], axes_}, scope);
      const Name before = builder_.kernel.declare("before", Kind::Value, dtype);
      const Name total = builder_.kernel.declare("total", Kind::Value, dtype);
      block.emplace_back(Load{before, *sums_[at], 0});
      block.emplace_back(Compute{total, Op::Add, dtype, {before, term}});
      block.emplace_back(Store{*sums_[at], 0, total});
      evaluator.write(store, axes_, total, flush);
      ends.then.emplace_back(Store{*sums_[at], 0, Literal{ir::convert(0.0, dtype), dtype}});
    }
    block.emplace_back(std::move(ends));
  }

  KernelBuilder& builder_;
  const ir::Graph& graph_;
  const schedule::Runs& schedule_;
  const ir::Node& put_;
  std::vector<Size> axes_;
  Size column_;
  std::vector<std::optional<Name>> sums_;  ///< for each store
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::Runs& schedule) {
  RunLowering(builder, schedule).run();
}

}  // namespace jitfuse::kernel
