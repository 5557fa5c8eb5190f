#include "ir/simplify.h"
#include "lowering/lowering.h"

namespace jitfuse::kernel {
namespace {

/// Takes the terms that are a host expression times `unit` out of `index`, and gives that factor.
Size take_multiples(Size& index, const Size& unit) {
  Size factor;
  for (ir::Term term : index.terms()) {
    const bool has_unit =
        unit == 1 || (unit.atom() != nullptr && std::erase(term.factors, *unit.atom()) == 1);
    if (has_unit && !term.on_device()) {
      factor = factor + Size({term});
    }
  }
  index = index - factor * unit;
  return factor;
}

class PointwiseLowering {
 public:
  PointwiseLowering(KernelBuilder& builder, const schedule::Pointwise& schedule)
      : builder_(builder), program_(builder.program), schedule_(schedule) {}

  void run() {
    Kernel& kernel = builder_.kernel;
    kernel.resident_blocks = schedule_.is_long ? 1 : 0;
    const Size& points = schedule_.points;
    const int64_t threads = schedule_.threads;
    const int64_t per_block = threads * schedule_.unroll * schedule_.vector_width;
    const Size own = threads * builder_.block + builder_.thread;
    if (per_block == threads && !schedule_.staged) {
      kernel.blocks = ceil_quotient(points, threads);
      one_point_each(own, /*wide=*/true, kernel.body);
      return;
    }
    const Size full = quotient(points, per_block);
    kernel.blocks = full + ceil_quotient(remainder(points, per_block), threads);
    const Size full_blocks = builder_.unique(full, std::nullopt);
    If test{builder_.block, full_blocks};
    full_block(test.then);
    one_point_each((per_block - threads) * full_blocks + own, /*wide=*/false, test.otherwise);
    kernel.body.emplace_back(std::move(test));
  }

 private:
  void full_block(Block& block) {
    const int64_t threads = schedule_.threads;
    const Size first =
        builder_.define("vector", threads * schedule_.unroll * builder_.block + builder_.thread,
                        builder_.unique(schedule_.points, 1), block);
    For unrolled = builder_.loop(For::Over::Unroll, schedule_.unroll);
    For vector = builder_.loop(For::Over::Vector, schedule_.vector_width);
    vector.across_warp = schedule_.staged ? first : 0;
    const Size point =
        schedule_.vector_width * (first + threads * unrolled.variable()) + vector.variable();
    For in_one_row = vector;
    store_point(point, vector.body, &vector, &unrolled.body);
    unrolled.body.emplace_back(std::move(vector));
    if (schedule_.odd_row == 0) {
      block.emplace_back(std::move(unrolled));
      return;
    }
    const Size& length = schedule_.odd_row;
    const Size start = schedule_.vector_width * first;
    const Size row = builder_.define("row", quotient(start, length), 0, block);
    const Size column = builder_.define("column", start - length * row, 0, block);
    If test{column + (schedule_.vector_width - 1), length, {}, {std::move(unrolled)}};
    store_in_row(point, row, column + in_one_row.variable(), in_one_row, test.then);
    test.then.emplace_back(std::move(in_one_row));
    block.emplace_back(std::move(test));
  }

  /// As `store_point`, but what an index divides is written in terms of the row and the column.
  void store_in_row(const Size& point, const Size& row, const Size& column, For& vector,
                    Block& preheader) {
    const Name within =
        builder_.kernel.declare("within", Declaration::Kind::Value, builder_.kernel.index_type);
    const Size split = schedule_.odd_row * row + Size::variable(within, schedule_.odd_row);
    const auto place = [&](const Size& index) {
      return rewrite(recombine(index), [&](const ir::Atom& atom) {
        const Size& flat = atom->kind == ir::Atom::Kind::Variable ? point : split;
        return substitute(substitute(Size(atom), {&flat, 1}),
                          std::map<int, Size>{{within, column}});
      });
    };
    store_all({place, place}, vector.body, &vector, &preheader);
  }

  /// With `wide`, the elements of unrolled axes may still share accesses.
  void one_point_each(const Size& index, bool wide, Block& block) {
    const Size count = builder_.unique(schedule_.points, 1);
    const Size point = builder_.define("point", index, count, block);
    If inside{point, count};
    if (schedule_.universal) {
      store_universal(point, inside.then);
    } else if (wide) {
      For vector = builder_.loop(For::Over::Vector, 1);
      store_point(point, vector.body, &vector, &inside.then);
      inside.then.emplace_back(std::move(vector));
    } else {
      store_point(point, inside.then, nullptr, nullptr);
    }
    block.emplace_back(std::move(inside));
  }

  /// Indices are simplified in terms of one flat variable, where contiguous axes recombine, and
  /// only then written in terms of `point`.
  void store_point(const Size& point, Block& block, const For* vector, Block* preheader) {
    const auto place = [&](const Size& index) { return substitute(index, {&point, 1}); };
    store_all({place, place}, block, vector, preheader);
  }

  void store_all(const Placement& placement, Block& block, const For* vector, Block* preheader) {
    Scope scope{&placement, &block, nullptr, vector, preheader};
    const Size flat = Size::variable(0, schedule_.points);
    for (const ir::Store& store : program_.stores) {
      for (const std::vector<Size>& element : elements_of(program_, store, schedule_, flat)) {
        builder_.evaluator.store(store, element, scope);
      }
    }
  }

  void store_universal(const Size& point, Block& block) {
    std::map<std::pair<Shape, std::vector<int>>, std::vector<const ir::Store*>> layouts;
    for (const ir::Store& store : program_.stores) {
      layouts[{program_.graph[store.value].shape, store.order}].push_back(&store);
    }
    for (const auto& [layout, stores] : layouts) {
      const Shape& shape = layout.first;
      const std::vector<int>& order = layout.second;
      Shape extents(shape.size());
      for (const int axis : order) {
        extents[axis] = builder_.unique(shape[axis], 1);
      }
      const std::vector<Size> axes = axes_of(shape);
      const std::vector<Size> coordinates = unravel(point, extents, order);
      const auto position = [&](const Size& index) { return substitute(index, coordinates); };
      const auto address = [&](Size rest) {
        Size offset = builder_.unique(take_multiples(rest, 1), std::nullopt);
        for (const int axis : order) {
          const Size stride = builder_.unique(take_multiples(rest, axes[axis]), std::nullopt);
          offset = offset + stride * coordinates[axis];
        }
        return offset + position(rest);
      };
      const Placement placement{position, address};
      Scope scope{&placement, &block};
      for (const ir::Store* store : stores) {
        builder_.evaluator.store(*store, axes, scope);
      }
    }
  }

  KernelBuilder& builder_;
  const ir::Program& program_;
  const schedule::Pointwise& schedule_;
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::Pointwise& schedule) {
  PointwiseLowering(builder, schedule).run();
}

}  // namespace jitfuse::kernel
