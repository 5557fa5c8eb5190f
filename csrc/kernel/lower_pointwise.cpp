#include "ir/simplify.h"
#include "kernel/lowering.h"

namespace jitfuse::kernel {
namespace {

using ir::Size;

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
  PointwiseLowering(Draft& draft, const schedule::Pointwise& schedule)
      : draft_(draft), program_(draft.program), schedule_(schedule) {}

  void run() {
    Kernel& kernel = draft_.kernel;
    const Size& points = schedule_.points;
    const int64_t threads = schedule_.threads;
    const int64_t per_block = threads * schedule_.tiles * schedule_.lanes;
    const Size own = threads * draft_.block + draft_.thread;
    if (per_block == threads && !schedule_.staged) {
      kernel.blocks = ceil_quotient(points, threads);
      one_point_each(own, /*wide=*/true, kernel.body);
      return;
    }
    const Size full = quotient(points, per_block);
    kernel.blocks = full + ceil_quotient(remainder(points, per_block), threads);
    const Size full_blocks = draft_.unique(full, std::nullopt);
    If test{draft_.block, full_blocks};
    full_block(test.then);
    one_point_each((per_block - threads) * full_blocks + own, /*wide=*/false, test.otherwise);
    kernel.body.emplace_back(std::move(test));
  }

 private:
  void full_block(Block& block) {
    const int64_t threads = schedule_.threads;
    const Size first =
        draft_.define("vector", threads * schedule_.tiles * draft_.block + draft_.thread,
                      draft_.unique(schedule_.points, 1), block);
    For tiles = draft_.loop(For::Over::Tiles, schedule_.tiles);
    For lanes = draft_.loop(For::Over::Lanes, schedule_.lanes);
    lanes.across_warp = schedule_.staged ? first : 0;
    const Size point = schedule_.lanes * (first + threads * tiles.variable()) + lanes.variable();
    For in_one_row = lanes;
    store_point(point, lanes.body, &lanes, &tiles.body);
    tiles.body.emplace_back(std::move(lanes));
    if (schedule_.odd_row == 0) {
      block.emplace_back(std::move(tiles));
      return;
    }
    const Size& length = schedule_.odd_row;
    const Size start = schedule_.lanes * first;
    const Size row = draft_.define("row", quotient(start, length), 0, block);
    const Size column = draft_.define("column", start - length * row, 0, block);
    If test{column + (schedule_.lanes - 1), length, {}, {std::move(tiles)}};
    store_in_row(point, row, column + in_one_row.variable(), in_one_row, test.then);
    test.then.emplace_back(std::move(in_one_row));
    block.emplace_back(std::move(test));
  }

  /// As `store_point`, but what an index divides is written in terms of the row and the column.
  void store_in_row(const Size& point, const Size& row, const Size& column, For& lanes,
                    Block& preheader) {
    const Name within =
        draft_.kernel.declare("within", Declaration::Kind::Value, draft_.kernel.index_type);
    const Size split = schedule_.odd_row * row + Size::variable(within, schedule_.odd_row);
    const auto place = [&](const Size& index) {
      return rewrite(recombine(index), [&](const ir::Atom& atom) {
        const Size& flat = atom->kind == ir::Atom::Kind::Variable ? point : split;
        return substitute(substitute(Size(atom), {&flat, 1}),
                          std::map<int, Size>{{within, column}});
      });
    };
    store_all({place, place}, lanes.body, &lanes, &preheader);
  }

  /// With `wide`, the elements of unrolled axes may still share accesses.
  void one_point_each(const Size& index, bool wide, Block& block) {
    const Size count = draft_.unique(schedule_.points, 1);
    const Size point = draft_.define("point", index, count, block);
    If inside{point, count};
    if (schedule_.universal) {
      store_universal(point, inside.then);
    } else if (wide) {
      For lanes = draft_.loop(For::Over::Lanes, 1);
      store_point(point, lanes.body, &lanes, &inside.then);
      inside.then.emplace_back(std::move(lanes));
    } else {
      store_point(point, inside.then, nullptr, nullptr);
    }
    block.emplace_back(std::move(inside));
  }

  /// Indices are simplified in terms of one flat variable, where contiguous axes recombine, and
  /// only then written in terms of `point`.
  void store_point(const Size& point, Block& block, const For* lanes, Block* preheader) {
    const auto place = [&](const Size& index) { return substitute(index, {&point, 1}); };
    store_all({place, place}, block, lanes, preheader);
  }

  void store_all(const Placement& placement, Block& block, const For* lanes, Block* preheader) {
    Scope scope{&placement, &block, nullptr, lanes, preheader};
    const Size flat = Size::variable(0, schedule_.points);
    for (const ir::Store& store : program_.stores) {
      for (const std::vector<Size>& element : elements_of(program_, store, schedule_, flat)) {
        draft_.evaluator.store(store, element, scope);
      }
    }
  }

  void store_universal(const Size& point, Block& block) {
    std::map<std::pair<ir::Shape, std::vector<int>>, std::vector<const ir::Store*>> layouts;
    for (const ir::Store& store : program_.stores) {
      layouts[{program_.graph[store.value].shape, store.order}].push_back(&store);
    }
    for (const auto& [layout, stores] : layouts) {
      const ir::Shape& shape = layout.first;
      const std::vector<int>& order = layout.second;
      ir::Shape extents(shape.size());
      for (const int axis : order) {
        extents[axis] = draft_.unique(shape[axis], 1);
      }
      const std::vector<Size> axes = axes_of(shape);
      const std::vector<Size> coordinates = unravel(point, extents, order);
      const auto position = [&](const Size& index) { return substitute(index, coordinates); };
      const auto address = [&](Size rest) {
        Size offset = draft_.unique(take_multiples(rest, 1), std::nullopt);
        for (const int axis : order) {
          const Size stride = draft_.unique(take_multiples(rest, axes[axis]), std::nullopt);
          offset = offset + stride * coordinates[axis];
        }
        return offset + position(rest);
      };
      const Placement placement{position, address};
      Scope scope{&placement, &block};
      for (const ir::Store* store : stores) {
        draft_.evaluator.store(*store, axes, scope);
      }
    }
  }

  Draft& draft_;
  const ir::Program& program_;
  const schedule::Pointwise& schedule_;
};

}  // namespace

void lower(Draft& draft, const schedule::Pointwise& schedule) {
  PointwiseLowering(draft, schedule).run();
}

}  // namespace jitfuse::kernel
