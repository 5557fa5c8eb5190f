#include <algorithm>

#include "ir/simplify.h"
#include "lowering/tile_product.h"
#include "schedule/domain.h"

namespace jitfuse::kernel {
namespace {

class ChainLowering {
 public:
  ChainLowering(KernelBuilder& builder, const schedule::Chain& chain)
      : builder_(builder),
        kernel_(builder.kernel),
        graph_(builder.program.graph),
        chain_(chain),
        ids_(schedule::matmuls_of(graph_)),
        rows_(graph_[ids_[0]].shape[0]) {}

  void run() {
    for (size_t at = 0; at < ids_.size(); ++at) {
      if (const Id right = graph_[ids_[at]].operands[1]; !stages_.contains(right)) {
        stages_[right] = stage_right_operand(builder_, chain_.layers[at].matmul, ids_[at]);
      }
    }
    kernel_.body.emplace_back(Sync{Sync::With::Transfers});
    kernel_.body.emplace_back(Sync{Sync::With::Block});

    const int height = chain_.layers[0].matmul.tile.rows;
    const Size tiles = builder_.unique(ceil_quotient(rows_, height), 1);
    kernel_.blocks = builder_.unique(minimum(tiles, chain_.most_blocks), 1);
    kernel_.resident_blocks = chain_.resident_blocks;
    Repeat rounds{kernel_.declare("round", Kind::Value, kernel_.index_type),
                  ceil_quotient(tiles, kernel_.blocks)};
    const Size tile = builder_.define(
        "tile", kernel_.blocks * Size::variable(rounds.index, 0) + builder_.block, 0, rounds.body);
    If inside{tile, tiles, {}, {}, /*uniform=*/true};
    const Size lane = remainder(builder_.thread, kWarp);
    first_row_ = builder_.define(
        "first_row", height * tile + 16 * quotient(builder_.thread, kWarp) + quotient(lane, 4), 0,
        inside.then);
    // Otherwise the compiler would keep the biases of all layers in registers.
    const Name zero = kernel_.declare("zero", Kind::Value, kernel_.index_type);
    inside.then.emplace_back(OpaqueZero{zero});
    pair_ = builder_.define("pair", remainder(lane + Size::variable(zero, 0), 4), 4, inside.then);
    for (size_t at = 0; at < ids_.size(); ++at) {
      take_layer(chain_.layers[at], ids_[at], inside.then);
    }
    rounds.body.emplace_back(std::move(inside));
    kernel_.body.emplace_back(std::move(rounds));
  }

 private:
  /// Given the scope of an element and its number among the thread's.
  using Work = std::function<void(Scope&, const Size&)>;

  /// Does the `work` for the thread's elements of a matrix of so many `columns`, as `Layer` in
  /// device/layer.cuh orders them. Rows past the end repeat the last.
  void for_own_elements(int64_t columns, Block& block, const Work& work) {
    constexpr int kGroup = schedule::kColumnsOfGroup;
    const int width = columns % 2 == 0 ? 2 : 1;
    For unrolled = builder_.loop(
        For::Over::Unroll,
        static_cast<int>(ir::floor_quotient(columns + kGroup - 1, kGroup)) * 4 / width);
    For vector = builder_.loop(For::Over::Vector, width);
    const Size first = width * unrolled.variable();
    const Size number = first + vector.variable();
    const Size row = minimum(first_row_ + kGroup * remainder(quotient(first, 2), 2), rows_ - 1);
    const Size column = kGroup * quotient(first, 4) + 2 * pair_ + remainder(first, 2);
    Placement place = place_in_matrix({rows_, columns}, 0, row, column + vector.variable());
    place.recall = [&](const schedule::Visit& visit) -> std::optional<Element> {
      if (!sums_.contains(visit.node)) {
        return std::nullopt;
      }
      // In a concatenation, the elements that another piece has would lie outside the sums.
      const int64_t count =
          chain_.layers[std::ranges::find(ids_, visit.node) - ids_.begin()].matmul.tile.used[0] / 2;
      const int64_t shift = ir::floor_remainder(visit.coordinates[1].constant_term() / 2, count);
      return Element{sums_.at(visit.node), remainder(number + shift, count)};
    };
    Scope scope{&place, &vector.body, nullptr, &vector, &unrolled.body};
    work(scope, number);
    unrolled.body.emplace_back(std::move(vector));
    if (columns % kGroup != 0) {
      unrolled.body = {If{column, columns, std::move(unrolled.body)}};
    }
    block.emplace_back(std::move(unrolled));
  }

  void take_layer(const schedule::Chain::Layer& layer, Id id, Block& block) {
    Evaluator& evaluator = builder_.evaluator;
    const schedule::Tile& tile = layer.matmul.tile;
    const Id operand = graph_[id].operands[0];
    const Shape& shape = graph_[operand].shape;
    const Name left = evaluator.array_for(id, "left", tile.used[1] / 2, block);
    For zeros = builder_.loop(For::Over::Unroll, tile.used[1] / 2);
    zeros.body.emplace_back(Store{left, zeros.variable(), Literal{0.0, DType::F32}});
    block.emplace_back(std::move(zeros));
    for_own_elements(shape[1].constant_term(), block, [&](Scope& scope, const Size& number) {
      const Operand value = evaluator.evaluate({operand, axes_of(shape)}, scope);
      scope.block->emplace_back(Store{left, number, value});
    });
    sums_[id] = evaluator.array_for(id, "sums", tile.used[0] / 2, block);
    block.emplace_back(
        MultiplyTiles{tile, sums_[id], {left, stages_.at(graph_[id].operands[1])}, {0, 0}});
    for (const auto& [width, stores] : layer.stores) {
      const schedule::Domain domain{.shape = {rows_, width}, .is_matmul = true};
      for_own_elements(width, block, [&](Scope& scope, const Size& /*number*/) {
        for (const int at : stores) {
          const ir::Store& store = builder_.program.stores[at];
          evaluator.store(store, domain.coordinates_of(graph_[store.value].shape).value(), scope);
        }
      });
    }
  }

  KernelBuilder& builder_;
  Kernel& kernel_;
  const ir::Graph& graph_;
  const schedule::Chain& chain_;
  std::vector<Id> ids_;
  Size rows_;
  Size first_row_;
  Size pair_;                  ///< which two of each 8 columns the thread has
  std::map<Id, Name> stages_;  ///< by their operands
  std::map<Id, Name> sums_;
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::Chain& chain) {
  ChainLowering(builder, chain).run();
}

}  // namespace jitfuse::kernel
