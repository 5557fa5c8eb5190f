#include "fusion/materialise.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "ir/simplify.h"
#include "schedule/matmul.h"
#include "schedule/pointwise.h"
#include "schedule/reach.h"

namespace jitfuse::fusion {
namespace {

/// More copies of one value in a kernel's code than this, and it is stored whatever it costs.
/// Without a limit, a chain of stencils or concatenations would grow exponentially.
constexpr size_t kMostCopies = 64;
/// Lowering recurses once for each node of a chain.
constexpr int kDeepest = 1200;
/// So many instructions cost about as much as storing their result.
constexpr double kWorthStoring = 64;

/// Whether most of the arithmetic behind `concat` is shared between its pieces.
bool has_shared_pieces(const ir::Graph& graph, const ir::Node& concat) {
  constexpr size_t kFewestPieces = 4;  // fewer repeat little of what they share
  constexpr int kMostNodes = 4096;     // keeps this linear
  if (concat.operands.size() < kFewestPieces) {
    return false;
  }
  std::map<Id, uint64_t, std::greater<>> users;  // a bit for each piece that needs the node
  for (size_t piece = 0; piece < concat.operands.size(); ++piece) {
    users[concat.operands[piece]] |= uint64_t{1} << piece % 64;
  }
  const Shape& piece_shape = graph[concat.operands[0]].shape;
  const Size elements = product(piece_shape);
  double once = 0;
  double apart = 0;
  for (int visited = 0; visited < kMostNodes && !users.empty(); ++visited) {
    const auto next = users.extract(users.begin());
    const ir::Node& node = graph[next.key()];
    if (schedule::is_collective(node) || node.op == Op::Scatter ||
        (node.shape != piece_shape && product(node.shape) != elements)) {
      continue;
    }
    once += instructions(node);
    apart += instructions(node) * std::popcount(next.mapped());
    for (const Id operand : node.operands) {
      users[operand] |= next.mapped();
    }
  }
  return apart > 2 * once && once > 0;
}

/// Whether a pointwise schedule would give each thread all pieces anyway.
bool is_unrolled(const ir::Node& concat, const Guards& guards) {
  const std::vector<int> order = preferred_order(concat);
  const auto axis = std::ranges::find(order, concat.axis());
  return guards.hint(concat.shape[concat.axis()]) <= schedule::kLongestUnrolledConcat &&
         guards.hint(product(concat.shape, std::span(axis + 1, order.end()))) < kWarp;
}

std::vector<bool> choose_assembled(const ir::Graph& graph, const std::vector<bool>& live,
                                   const Guards& guards) {
  // A concatenation of many pieces is a tree, which is assembled as a whole or not at all.
  const auto subtrees = [&](const ir::Node& node) {
    std::vector<Id> found = node.operands;
    std::erase_if(found, [&](Id id) {
      return graph[id].op != Op::Concat || graph[id].axis() != node.axis();
    });
    return found;
  };
  std::vector<bool> shared(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    if (live[id] && graph[id].op == Op::Concat) {
      const std::vector<Id> inner = subtrees(graph[id]);
      shared[id] = std::ranges::any_of(inner, [&](Id each) -> bool { return shared[each]; }) ||
                   has_shared_pieces(graph, graph[id]);
    }
  }
  std::vector<bool> assembled(graph.size());
  for (Id id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    assembled[id] = assembled[id] ||
                    (live[id] && (node.op == Op::Scatter || node.op == Op::Assembly)) ||
                    (shared[id] && !is_unrolled(node, guards));
    for (const Id inner :
         assembled[id] && node.op == Op::Concat ? subtrees(node) : std::vector<Id>()) {
      assembled[inner] = true;
    }
  }
  return assembled;
}

/// Whether `id` is a few instructions on the program's own buffers.
bool is_light(const ir::Graph& graph, Id id, const std::vector<bool>& stored) {
  constexpr double kLight = 16;  // about what hides behind a load
  double total = 0;
  for (std::vector<Id> pending{id}; !pending.empty();) {
    const Id next = pending.back();
    pending.pop_back();
    total += std::max(instructions(graph[next]), 0.5);
    if (stored[next] || total > kLight) {
      return false;
    }
    pending.insert(pending.end(), graph[next].operands.begin(), graph[next].operands.end());
  }
  return true;
}

/// Many blocks of a matmul need each element of an operand, and only what they copy arrives ahead.
void materialise_factors(const ir::Program& program, const std::vector<bool>& live,
                         const Guards& guards, std::vector<bool>& stored) {
  constexpr int64_t kLongestComputedK = 256;  // a longer loop would wait for its loads
  constexpr int64_t kMostUses = 256;          // of an element, by a few tiles
  constexpr int64_t kFewResults = 1 << 20;
  const ir::Graph& graph = program.graph;
  for (Id id = 0; id < graph.size(); ++id) {
    if (!live[id] || graph[id].op != Op::Matmul) {
      continue;
    }
    const ir::Node& node = graph[id];
    const bool is_short = guards.hint(part_of_k(graph, node)) <= kLongestComputedK;
    for (size_t side = 0; side < node.operands.size(); ++side) {
      const int k_axis = static_cast<int>(graph[node.operands[side]].shape.size() - 1 - side % 2);
      const auto [inner, excess] = schedule::without_border(graph, node.operands[side], k_axis);
      const int64_t uses = guards.hint(node.shape[node.shape.size() - 1 - side % 2]);
      const bool may_compute =
          is_short && excess.empty() &&
          (uses <= kMostUses || attends(node) || guards.hint(product(node.shape)) <= kFewResults);
      const Id source = source_of(graph, inner);
      stored[source] = stored[source] || !(graph[source].operands.empty() ||
                                           (may_compute && is_light(graph, source, stored)));
    }
  }
}

/// Whether `id` rounds the result of a matmul or its sum with a bias, as the library would have. If
/// a later kernel needs that result, this has half the bytes, and lies as eager lays it out.
bool rounds_product(const ir::Graph& graph, Id id) {
  if (graph[id].op != Op::Narrow) {
    return false;
  }
  const ir::Node& total = graph[source_of(graph, graph[id].operands[0])];
  const ir::Node& product =
      total.op == Op::Add ? graph[source_of(graph, total.operands[0])] : total;
  return product.op == Op::Matmul && product.origin && graph[id].origin &&
         product.origin->call == graph[id].origin->call &&
         ir::product(product.shape) == ir::product(graph[id].shape);
}

/// A node and all that is computed in the same kernel for it.
struct Cone {
  double instructions = 0;  ///< an upper bound
  Id oldest = 0;            ///< the first node that does arithmetic
  int depth = 0;
  std::set<int> sources;  ///< buffers, and materialised nodes as negative numbers
};

/// Where many values that build on each other are needed after `end`, materialises them all, since
/// the others would compute most of the one full cone again.
void materialise_wide_front(const ir::Graph& graph, Id begin, Id end,
                            const std::vector<Id>& last_users, const std::vector<Cone>& cones,
                            std::vector<bool>& stored) {
  constexpr size_t kWide = 8;  // values; fewer are cheaper to compute again

  std::vector<Id> front;
  for (Id id = begin; id < end; ++id) {
    if (last_users[id] >= end && !stored[id] && cones[id].instructions >= kWorthStoring &&
        !puts(graph[id].op) &&
        product(graph[id].shape) == product(graph[graph[id].operands[0]].shape)) {
      front.push_back(id);
    }
  }
  if (front.size() >= kWide) {
    for (const Id id : front) {
      stored[id] = true;
    }
  }
}

/// The instructions of the cone of `root`, each counted once.
double count_instructions(const ir::Graph& graph, Id root, const std::vector<bool>& stored) {
  std::vector<bool> seen(root + 1);
  double total = 0;
  for (std::vector<Id> pending{root}; !pending.empty();) {
    const ir::Node& node = graph[pending.back()];
    pending.pop_back();
    total += instructions(node);
    for (const Id operand : node.operands) {
      if (!seen[operand] && !stored[operand]) {
        pending.push_back(operand);
      }
      seen[operand] = true;
    }
  }
  return total;
}

/// Walks forward, and materialises the largest operands of a node until its cone fits a kernel.
std::vector<Cone> materialise_to_size(const ir::Program& program, const std::vector<bool>& live,
                                      const std::vector<bool>& assembled, const Limits& limits,
                                      std::vector<bool>& stored) {
  // A wide front is looked for after so many instructions, before any cone is full.
  const double longest_slab = limits.is_of_components ? HUGE_VAL : 0.75 * limits.instructions;
  const ir::Graph& graph = program.graph;
  std::vector<Cone> cones(graph.size());
  std::vector<double> before(graph.size() + 1);  // instructions of all earlier nodes
  const auto grow = [&](Id id) {
    const ir::Node& node = graph[id];
    Cone cone{instructions(node), node.operands.empty() ? graph.size() : id, 1, {}};
    if (node.op == Op::Load) {
      cone.sources.insert(node.buffer());
    }
    double leaves = 0;
    for (const Id operand : std::set(node.operands.begin(), node.operands.end())) {
      const Cone loaded{2, graph.size(), 1, {-1 - operand}};
      const Cone& part = stored[operand] ? loaded : cones[operand];
      cone.instructions += part.instructions;
      leaves += part.oldest == graph.size() ? part.instructions : 0;
      cone.oldest = std::min(cone.oldest, part.oldest);
      cone.depth = std::max(cone.depth, part.depth + 1);
      cone.sources.insert(part.sources.begin(), part.sources.end());
    }
    // A little arithmetic on constants is shared by the whole graph, and says nothing of its age.
    if (node.shape.empty() && cone.sources.empty() && cone.instructions < kWorthStoring) {
      cone.oldest = graph.size();
    }
    // The sum counts a shared value once for each path to it. All nodes between the oldest and
    // this one are a second bound, which counts it once.
    if (cone.oldest <= id) {
      cone.instructions =
          std::min(cone.instructions, before[id + 1] - before[cone.oldest] + leaves);
    }
    if (limits.is_of_components && cone.instructions > limits.instructions) {
      cone.instructions = count_instructions(graph, id, stored);
    }
    return cone;
  };
  std::vector<Id> last_users(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id operand : graph[id].operands) {
      last_users[operand] = live[id] && !assembled[id] ? id : last_users[operand];
    }
  }
  Id slab = 0;
  for (Id id = 0; id < graph.size(); ++id) {
    if (before[id] - before[slab] > longest_slab) {
      materialise_wide_front(graph, std::exchange(slab, id), id, last_users, cones, stored);
    }
    before[id + 1] = before[id] + (live[id] ? instructions(graph[id]) : 0);
    if (!live[id] || assembled[id]) {
      continue;
    }
    const auto load = [&](const Cone& cone) {
      return std::max(
          {cone.instructions / limits.instructions, cone.depth / double{kDeepest},
           static_cast<double>(cone.sources.size()) / static_cast<double>(limits.buffers)});
    };
    std::vector<Id> operands = graph[id].operands;
    std::erase_if(operands,
                  [&](Id operand) { return stored[operand] || graph[operand].operands.empty(); });
    std::ranges::sort(operands, [&](Id a, Id b) { return load(cones[a]) < load(cones[b]); });
    for (cones[id] = grow(id); load(cones[id]) > 1 && !operands.empty(); cones[id] = grow(id)) {
      stored[operands.back()] = true;
      operands.pop_back();
    }
  }
  return cones;
}

/// Whether each result needs operands from all over, so that no kernel can compute both.
bool is_barrier(const ir::Graph& graph, const ir::Node& node) {
  if (node.op != Op::Sum || graph[node.operands[0]].op != Op::Mul) {
    return node.op == Op::Library || node.op == Op::Matmul;
  }
  const std::vector<Size> axes = axes_of(graph[node.operands[0]].shape);
  const auto serves_many_sums = [&](Id factor) {
    const ir::Node& view = graph[factor];
    return view.op == Op::Reindex &&
           std::ranges::any_of(ir::natural_order(axes.size()), [&](int axis) {
             return node.shape[axis] != 1 &&
                    std::ranges::none_of(view.indices, [&](const Size& at) {
                      return at.mentions(*axes[axis].atom());
                    });
           });
  };
  return std::ranges::any_of(graph[node.operands[0]].operands, serves_many_sums);
}

/// For each node, the most barriers on a path to it.
std::vector<int> stages_of(const ir::Graph& graph) {
  std::vector<int> stages(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    for (const Id operand : graph[id].operands) {
      stages[id] = std::max(stages[id], stages[operand]);
    }
    stages[id] += is_barrier(graph, graph[id]) ? 1 : 0;
  }
  return stages;
}

/// One place in some kernel's code where a node is evaluated.
struct Site {
  std::vector<Size> coordinates;  ///< in terms of the kernel's flat index
  Size points;                    ///< of the kernel; stores of equal size are expected to share one
  int branch = 0;                 ///< code in different pieces of a concatenation is not shared
  int work = 0;                   ///< nor is its work, unless the pieces are unrolled
  int stage = 0;

  friend std::strong_ordering operator<=>(const Site& a, const Site& b) = default;
};

/// How many times each site runs.
using Sites = std::map<Site, double>;

double evaluations(const Sites& sites) {
  std::map<Site, double> distinct;
  for (const auto& [site, runs] : sites) {
    distinct[{site.coordinates, site.points, 0, site.work}] = runs;
  }
  double total = 0;
  for (const auto& [site, runs] : distinct) {
    total += runs;
  }
  return total;
}

/// Hands each node's sites to its operands, and materialises where repeating costs more.
class Repetition {
 public:
  Repetition(const ir::Program& program, const CostModel& model, const Guards& guards)
      : graph_(program.graph),
        buffers_(program.buffers),
        model_(model),
        guards_(guards),
        stages_(stages_of(graph_)),
        sites_(graph_.size()) {
    for (const ir::Store& store : program.stores) {
      requested_.emplace(store.value, store.order);
    }
  }

  /// Adds to `stored`, and says which of the additions are only kept.
  std::set<Id> run(const std::vector<bool>& live, const std::vector<bool>& assembled,
                   const std::vector<Cone>& cones, bool may_keep, std::vector<bool>& stored) {
    std::set<Id> kept;
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      if (!live[id] || graph_[id].operands.empty()) {
        continue;
      }
      if (schedule::is_collective(graph_[id]) || assembled[id]) {
        for (const Id operand : graph_[id].operands) {
          sites_[operand].insert(own_site(operand, preferred_order(graph_[operand])));
        }
        continue;
      }
      Sites sites = std::move(sites_[id]);
      const auto [first, last] = requested_.equal_range(id);
      for (auto store = first; store != last; ++store) {
        sites.insert(own_site(id, store->second));
      }
      stored[id] = stored[id] || outgrows(id, sites) || is_cheaper_stored(id, sites, cones[id]);
      if (!stored[id] && may_keep && is_cheaper_kept(id, sites, cones[id])) {
        stored[id] = true;
        kept.insert(id);
      }
      if (stored[id]) {
        sites = {own_site(id, first != last ? first->second : preferred_order(graph_[id]))};
      }
      for (const auto& [site, runs] : sites) {
        hand_down(id, site, runs);
      }
    }
    return kept;
  }

 private:
  double elements(Id id) const {
    double count = 1;
    for (const Size& extent : graph_[id].shape) {
      count *= static_cast<double>(guards_.hint(extent));
    }
    return count;
  }

  Sites::value_type own_site(Id id, const std::vector<int>& order) const {
    const Shape& shape = graph_[id].shape;
    const auto [known, is_new] = unravelled_.try_emplace({shape, order});
    Site& site = known->second;
    if (is_new) {
      site.points = product(shape);
      site.coordinates = unravel(Size::variable(0, site.points), shape, order);
    }
    site.stage = stages_[id];
    return {site, elements(id)};
  }

  bool outgrows(Id id, const Sites& sites) const {
    // Slices that share out its elements are as many as the program has written, and no more.
    const auto is_shared_out = [&] {
      return evaluations(sites) <= elements(id) &&
             std::ranges::none_of(sites, [](const auto& s) { return s.first.branch != 0; });
    };
    return !is_alias(id) && !puts(graph_[id].op) &&
           ((sites.size() > kMostCopies && !is_shared_out()) ||
            std::ranges::any_of(sites, [](const auto& s) {
              return ir::weight(s.first.coordinates) > ir::kHeaviestIndex;
            }));
  }

  /// Such a node does no work, and its operand is the smaller thing to store.
  bool is_alias(Id id) const {
    const ir::Node& node = graph_[id];
    return node.op == Op::Widen ||
           (node.op == Op::Reindex && graph_[node.operands[0]].op != Op::Reindex &&
            graph_[node.operands[0]].op != Op::Load);
  }

  bool is_cheaper_stored(Id id, const Sites& sites, const Cone& cone) const {
    if (is_alias(id) || puts(graph_[id].op)) {
      return false;
    }
    const double trips = requested_.contains(id) ? 1 : 2;
    // A thread computes a single number once for all its elements.
    constexpr double kElementsOfThread = 8;
    const double each = cone.instructions / (elements(id) == 1 ? kElementsOfThread : 1);
    // The kernel of a matmul can store what follows from it, unless that waits for a reduction too.
    const auto has_source = [&](const auto& test) {
      return std::ranges::any_of(
          cone.sources, [&](int source) { return source < 0 && test(graph_[-1 - source]); });
    };
    const bool waits = has_source(
        [&](const ir::Node& node) { return reduces(node.op) && !is_barrier(graph_, node); });
    const bool follows_matmul = has_source([&](const ir::Node& node) {
      return (node.op == Op::Matmul || (node.op == Op::Sum && !waits)) &&
             product(node.shape) == product(graph_[id].shape);
    });
    return model_.computing(evaluations(sites) - elements(id), each) >
           (follows_matmul ? 0 : CostModel::kLaunch) +
               model_.moving(trips * elements(id) * bytes(graph_[id].dtype));
  }

  /// It takes no launch if the first kernel that needs the value computes each element once.
  bool is_cheaper_kept(Id id, const Sites& sites, const Cone& cone) const {
    std::set<int> stages;
    for (const auto& [site, runs] : sites) {
      stages.insert(site.stage);
    }
    if (stages.size() < 2 || is_alias(id) || puts(graph_[id].op) ||
        !sites.contains(own_site(id, preferred_order(graph_[id])).first)) {
      return false;
    }
    double read = 0;
    for (const int source : cone.sources) {
      const ir::Buffer from =
          source >= 0 ? buffers_[source]
                      : ir::Buffer{graph_[-1 - source].dtype, product(graph_[-1 - source].shape)};
      read += std::min(elements(id), static_cast<double>(guards_.hint(from.length))) *
              bytes(from.dtype);
    }
    const double own = elements(id) * bytes(graph_[id].dtype);
    constexpr double kMargin = 1.25;  // over the write, since a value that is kept holds memory too
    return static_cast<double>(stages.size() - 1) * (read - own) > kMargin * own;
  }

  void hand_down(Id id, const Site& site, double runs) {
    const ir::Node& node = graph_[id];
    std::vector<schedule::Visit> visits =
        schedule::operands_of(graph_, {id, site.coordinates}, guards_);
    const bool branches = node.op == Op::Concat && visits.size() > 1;
    for (schedule::Visit& visit : visits) {
      if (graph_[visit.node].operands.empty()) {
        continue;
      }
      Site inner{std::move(visit.coordinates), site.points, site.branch, site.work, site.stage};
      double share = 1;
      if (branches) {
        inner.branch = ++branches_;
        if (guards_.hint(node.shape[node.axis()]) > schedule::kLongestUnrolledConcat) {
          inner.work = inner.branch;
        }
        share = elements(visit.node) / elements(id);
      }
      sites_[visit.node].emplace(std::move(inner), runs * share);
    }
  }

  const ir::Graph& graph_;
  const std::vector<ir::Buffer>& buffers_;
  const CostModel& model_;
  const Guards& guards_;
  std::vector<int> stages_;
  std::vector<Sites> sites_;
  std::multimap<Id, std::vector<int>> requested_;
  mutable std::map<std::pair<Shape, std::vector<int>>, Site> unravelled_;  ///< few shapes occur
  int branches_ = 0;
};

}  // namespace

std::vector<Storage> choose_storage(const ir::Program& program, const Pins& pins,
                                    const CostModel& model, const Limits& limits,
                                    const Guards& guards) {
  const std::vector<bool> live = live_nodes(program);
  const std::vector<bool> assembled = choose_assembled(program.graph, live, guards);
  std::vector<bool> stored = assembled;
  for (Id id = 0; id < program.graph.size(); ++id) {
    stored[id] = stored[id] ||
                 (live[id] &&
                  (schedule::has_domain(program.graph[id]) || rounds_product(program.graph, id))) ||
                 pins.contains(id);
    if (const ir::Node& node = program.graph[id];
        live[id] && node.op == Op::Gather && node.constant == ir::kCountsDown) {
      stored[node.operands[0]] = true;
    }
  }
  materialise_factors(program, live, guards, stored);
  const std::vector<Cone> cones = materialise_to_size(program, live, assembled, limits, stored);
  // A kernel that computes one component again reads the same memory for all the others.
  const std::set<Id> kept = Repetition(program, model, guards)
                                .run(live, assembled, cones, !limits.is_of_components, stored);

  std::vector<Storage> storage(stored.size());
  for (size_t id = 0; id < stored.size(); ++id) {
    const Storage kind =
        program.graph[static_cast<Id>(id)].op == Op::Library ? Storage::Called : Storage::Stored;
    storage[id] = assembled[id] ? Storage::Assembled : stored[id] ? kind : Storage::None;
  }
  for (const Id id : kept) {
    storage[id] = Storage::Kept;
  }
  return storage;
}

}  // namespace jitfuse::fusion
