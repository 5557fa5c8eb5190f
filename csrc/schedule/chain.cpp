#include "schedule/chain.h"

#include <algorithm>
#include <ostream>

#include "schedule/matmul_cost.h"
#include "schedule/reach.h"
#include "schedule/rounding.h"
#include "schedule/survey.h"
#include "support/text.h"

namespace jitfuse::schedule {
namespace {

/// The math between the layers and one element.
struct Cone {
  Id last_layer = -1;
  int64_t instructions = 1;
};

/// Nothing unless it reads only those totals that the thread has whose element is `at` that place.
std::optional<Cone> cone_behind(const ir::Graph& graph, Visit start, const std::vector<Size>& at) {
  Cone cone;
  std::set<Visit> seen;
  for (std::vector<Visit> pending{std::move(start)}; !pending.empty();) {
    const Visit visit = std::move(pending.back());
    pending.pop_back();
    if (graph[visit.node].op == Op::Matmul) {
      if (at.empty() || visit.coordinates[0] != at[0] ||
          (visit.coordinates[1] - at[1]).constant().value_or(1) % kColumnsOfGroup != 0) {
        return std::nullopt;
      }
      cone.last_layer = std::max(cone.last_layer, visit.node);
      continue;
    }
    cone.instructions += work_of(graph[visit.node]);
    for (Visit& inner : operands_of(graph, visit)) {
      if (seen.insert(inner).second) {
        pending.push_back(std::move(inner));
      }
    }
  }
  return cone;
}

Tile tile_of_layer(const ir::Node& node, DType dtype, int64_t columns, int64_t k, int threads,
                   const DeviceProperties& device) {
  constexpr int kFragment = 16;
  const int grain = bytes(dtype) == 2 ? kFragment : kFragment / 2;
  const auto padded = [&](int64_t size) {
    return static_cast<int>(divide_up(size, grain) * grain);
  };
  return {.cores = cores_for(dtype, node.has(ir::Rounding::Tf32), device),
          .rows = threads / kWarp * kFragment,
          .columns = power_of_two(columns, kFragment, 1 << 20),
          .k = power_of_two(k, kFragment, 1 << 20),
          .used = {padded(columns), padded(k)}};
}

}  // namespace

int widest_layer(DType dtype, const DeviceProperties& device) {
  // Only these multiply TF32 so much faster than float32 that three products pay.
  const bool has_fast_tf32 = device.architecture == 80 || device.architecture == 90;
  return !device.has_async_copies()             ? 0
         : is_reduced(dtype)                    ? 128
         : dtype == DType::F32 && has_fast_tf32 ? 64
                                                : 0;
}

std::optional<Chain> schedule_chain(const ir::Program& program, const DeviceProperties& device,
                                    const History& history, Guards& guards) {
  const ir::Graph& graph = program.graph;
  const std::vector<Id> ids = matmuls_of(graph);
  const Size rows = graph[ids[0]].shape[0];
  Chain chain;
  chain.threads = std::min(chain.threads, device.max_threads);
  int64_t shared_bytes = 0;
  std::set<Id> staged;
  int64_t instructions = 0;  // of a thread, all unrolled
  int widest = 0;
  int64_t words = 0;  // of the largest layer's operand and sums, in each thread
  for (const Id id : ids) {
    const ir::Node& node = graph[id];
    const ir::Node& left = graph[node.operands[0]];
    const int64_t columns = guards.hint(node.shape[1]);
    const int64_t k = guards.hint(left.shape[1]);
    widest = widest_layer(left.dtype, device);
    const auto cone =
        cone_behind(graph, {node.operands[0], axes_of(left.shape)}, axes_of(left.shape));
    if (node.shape != Shape{rows, columns} || left.shape[1] != k || std::max(columns, k) > widest ||
        !cone ||
        !cone_behind(graph, {node.operands[1], axes_of(graph[node.operands[1]].shape)}, {})) {
      return std::nullopt;
    }
    const Tile tile = tile_of_layer(node, left.dtype, columns, k, chain.threads, device);
    shared_bytes += !staged.insert(node.operands[1]).second
                        ? 0
                        : int64_t{tile.columns} * tile.k * bytes(left.dtype);
    constexpr int kProductsToInstruction = 80;  // or in three products, to 16
    instructions += cone->instructions * tile.used[1] / 2 +
                    tile.used[0] * tile.used[1] * (tile.cores == Tile::Cores::Plain ? 16 : 1) /
                        kProductsToInstruction;
    words = std::max(words, (columns + k) * bytes(left.dtype) / 4);
    chain.layers.push_back({schedule_layer(program, id, tile, device, history, guards)});
  }
  for (int at = 0; at < std::ssize(program.stores); ++at) {
    const Id value = program.stores[at].value;
    const int64_t width = guards.hint(product(graph[value].shape)) / guards.hint(rows);
    const Domain domain{.shape = {rows, width}, .is_matmul = true};
    const auto cone =
        product(graph[value].shape) == rows * width && width <= widest
            ? cone_behind(graph, {value, domain.coordinates_of(graph[value].shape).value()},
                          axes_of(domain.shape))
            : std::nullopt;
    if (!cone) {
      return std::nullopt;
    }
    instructions += cone->instructions * divide_up(width, kColumnsOfGroup) * 4;
    chain.layers[std::ranges::lower_bound(ids, cone->last_layer) - ids.begin()]
        .stores[width]
        .push_back(at);
  }
  constexpr int64_t kMostInstructions = 9000;  // which take two seconds to compile
  constexpr int64_t kFewWords = 64;            // with which 128 registers do
  chain.resident_blocks = static_cast<int>(
      std::min<int64_t>(words <= kFewWords ? 4 : 2, device.shared_bytes_per_block / shared_bytes));
  chain.most_blocks = int64_t{chain.resident_blocks} * device.multiprocessors;
  return chain.resident_blocks > 1 && instructions <= kMostInstructions
             ? std::optional(std::move(chain))
             : std::nullopt;
}

std::ostream& operator<<(std::ostream& out, const Chain& chain) {
  return out << "a chain of " << join(chain.layers, "; ", [](const Chain::Layer& layer) {
           return str("matmul ", layer.matmul.tile);
         });
}

}  // namespace jitfuse::schedule
