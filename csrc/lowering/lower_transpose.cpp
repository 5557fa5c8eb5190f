#include "ir/simplify.h"
#include "lowering/lowering.h"

namespace jitfuse::kernel {
namespace {

using schedule::Visit;

class TransposeLowering {
 public:
  TransposeLowering(KernelBuilder& builder, const schedule::Transpose& schedule)
      : builder_(builder),
        schedule_(schedule),
        shape_(builder.program.graph[builder.program.stores[0].value].shape) {}

  void run() {
    Kernel& kernel = builder_.kernel;
    const int side = schedule_.side;
    const auto tiles_along = [&](const std::vector<int>& axes) {
      const Size count = ceil_quotient(product(shape_, axes), side);
      return count.constant() ? count : builder_.unique(count, 1);
    };
    const Shape grid{product(shape_, schedule_.outer), tiles_along(schedule_.read),
                     tiles_along(schedule_.written)};
    kernel.blocks = product(grid);
    const std::vector<Size> at = unravel(builder_.block, grid, ir::natural_order(3));
    outer_ = builder_.define("outer", at[0], grid[0], kernel.body);
    read_.tile = builder_.define("read_tile", at[1], grid[1], kernel.body);
    written_.tile = builder_.define("written_tile", at[2], grid[2], kernel.body);

    for (const Visit& load : transposed_loads(builder_.program, schedule_, builder_.guards)) {
      const DType dtype = compute_type(builder_.program.graph[load.node].dtype);
      tiles_[load] = kernel.allocate_shared("transposed", dtype, int64_t{side} * side, kernel.body);
    }
    sweep(read_, written_, [&](Placement& /*placement*/, Scope& scope, const Size& cell) {
      for (const auto& [load, tile] : tiles_) {
        const Operand value = builder_.evaluator.evaluate(load, scope);
        scope.block->emplace_back(Store{tile, cell, value});
      }
    });
    kernel.body.emplace_back(Sync{Sync::With::Block});
    sweep(written_, read_, [&](Placement& placement, Scope& scope, const Size& cell) {
      placement.recall = [&](const Visit& visit) {
        const auto tile = tiles_.find(visit);
        return tile != tiles_.end() ? std::optional(Element{tile->second, cell}) : std::nullopt;
      };
      for (const ir::Store& store : builder_.program.stores) {
        builder_.evaluator.store(store, axes_of(shape_), scope);
      }
    });
  }

 private:
  struct Side {
    const std::vector<int>& axes;
    int vector_width;
    Size tile;
    Size within;  ///< the tile, in the current sweep
  };

  /// Each row of the tile is rotated by its number, so that a warp meets every bank once whichever
  /// way it goes. In a tile of 64, half a vector more separates the two periods that a warp spans.
  Size cell() const {
    constexpr int kBanks = 32;
    const Size& row = read_.within;
    const Size& column = written_.within;
    const Size half = quotient(column, kBanks);
    const Size rotation = schedule_.swizzled
                              ? row + read_.vector_width / 2 * quotient(row, kBanks) +
                                    written_.vector_width / 2 * half
                              : 0;
    return schedule_.side * row + kBanks * half + remainder(column + rotation, kBanks);
  }

  /// Covers the tile with vectors and neighbouring threads `along` one side. Past the tensor's edge
  /// a thread repeats the last elements: it puts them into cells that nobody reads, and stores
  /// them again unless that would do harm.
  template <class Body>
  void sweep(Side& along, Side& across, const Body& body) {
    const int side = schedule_.side;
    const int per_row = side / along.vector_width;
    const int rows = schedule_.threads / per_row;
    For unrolled = builder_.loop(For::Over::Unroll, side / rows);
    For components = builder_.loop(For::Over::Vector, along.vector_width);
    const Size column = remainder(builder_.thread, per_row);
    const Size row = quotient(builder_.thread, per_row) + rows * unrolled.variable();
    const Size first_column = per_row * along.tile;
    const Size first_row = side * across.tile;
    const Size last_column =
        quotient(product(shape_, along.axes), along.vector_width) - 1 - first_column;
    const Size last_row = product(shape_, across.axes) - 1 - first_row;
    const Size vector = first_column + minimum(column, last_column);
    const Size line = first_row + minimum(row, last_row);
    const bool fills = &along == &read_;
    along.within =
        along.vector_width * (fills ? column : vector - first_column) + components.variable();
    across.within = fills ? row : line - first_row;
    Placement placement =
        KernelBuilder::place(shape_, {schedule_.outer, along.axes, across.axes},
                             {outer_, along.vector_width * vector + components.variable(), line});
    Block work;
    Scope scope{&placement, &components.body, nullptr, &components, &work};
    body(placement, scope, cell());
    work.emplace_back(std::move(components));
    if (!fills && has_unrepeatable_store(builder_.program)) {
      work = {If{row, last_row + 1, {If{column, last_column + 1, std::move(work)}}}};
    }
    unrolled.body = std::move(work);
    builder_.kernel.body.emplace_back(std::move(unrolled));
  }

  KernelBuilder& builder_;
  const schedule::Transpose& schedule_;
  const Shape& shape_;
  Size outer_;
  Side read_{schedule_.read, schedule_.read_width};
  Side written_{schedule_.written, schedule_.written_width};
  std::map<Visit, Name> tiles_;
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::Transpose& schedule) {
  TransposeLowering(builder, schedule).run();
}

}  // namespace jitfuse::kernel
