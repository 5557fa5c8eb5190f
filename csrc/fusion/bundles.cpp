#include "fusion/bundles.h"

#include <algorithm>
#include <map>

#include "fusion/materialise.h"
#include "schedule/domain.h"
#include "support/hash.h"

namespace jitfuse::fusion {
namespace {

/// Equal for kernels that may come out as one body with different parameters.
uint64_t hash_of_operations(const ir::Program& program) {
  std::vector<uint64_t> hashes;
  for (Id id = 0; id < program.graph.size(); ++id) {
    const ir::Node& node = program.graph[id];
    uint64_t hash = mix(static_cast<uint64_t>(node.op), static_cast<uint64_t>(node.dtype));
    for (const Id operand : node.operands) {
      hash = mix(hash, hashes[operand]);
    }
    hashes.push_back(hash);
  }
  uint64_t all = 0;
  for (const ir::Store& store : program.stores) {
    all = mix(all, hashes[store.value]);
  }
  return all;
}

/// What a bundle holds, or a segment would add to it.
struct Load {
  static constexpr size_t kMostSegments = 16;  // each block looks for its own in turn
  static constexpr size_t kMostMatmuls = 8;    // and then loads its parameters

  size_t segments = 1;
  size_t buffers = 0;
  double instructions = 0;
  bool small = false;
  /// A matmul's code takes long to compile and much shared memory, so it joins only its like.
  /// So does a recurrence, which counts as several.
  std::optional<uint64_t> matmul;

  Load operator+(const Load& other) const {
    return {segments + other.segments, buffers + other.buffers, instructions + other.instructions,
            small && other.small, matmul};
  }
  bool takes(const Load& other) const {
    const Load both = *this + other;
    return both.small && matmul == other.matmul &&
           both.segments <= (matmul ? kMostMatmuls : kMostSegments) &&
           both.buffers <= 2 * Limits().buffers && both.instructions <= Limits().instructions;
  }
};

/// A segment is small if it moves its data in the time of a few launches. A larger one would lose
/// more by running with the registers and the block size of another.
Load load_of(const ir::Program& program, const CostModel& model, const Guards& guards) {
  Load load{.buffers = program.buffers.size()};
  int64_t points = 0;
  for (Id id = 0; id < program.graph.size(); ++id) {
    const ir::Node& node = program.graph[id];
    load.instructions += instructions(node);
    points = std::max(points, node.op == Op::Load ? 0 : guards.hint(product(node.shape)));
  }
  for (const ir::Store& store : program.stores) {
    points = std::max(points, guards.hint(product(program.graph[store.value].shape)));
  }
  double moved = 0;
  for (const ir::Buffer& buffer : program.buffers) {
    moved +=
        static_cast<double>(std::min(points, guards.hint(buffer.length))) * bytes(buffer.dtype);
  }
  load.small = model.moving(moved) < 2 * CostModel::kLaunch;
  return load;
}

}  // namespace

bool multiplies(const Segment& segment) {
  const auto domain = schedule::domain_of(segment.program.graph);
  return domain && domain->is_matmul;
}

std::vector<Bundle> bundle(std::vector<Segment> segments, const DeviceProperties& device,
                           const Guards& guards) {
  constexpr size_t kMostCandidates = 16;  // keeps this linear
  const CostModel model(device);
  std::vector<Bundle> bundles;
  std::vector<Load> loads;
  // For each region, the first bundle after those that have read it, and written it.
  std::map<ir::Region, size_t> after_reads;
  std::map<ir::Region, size_t> after_writes;
  for (Segment& segment : segments) {
    const ir::Graph& graph = segment.program.graph;
    std::set<ir::Region> read;
    std::set<ir::Region> written;
    for (Id id = 0; id < graph.size(); ++id) {
      if (graph[id].op == Op::Load) {
        read.emplace(segment.buffers[graph[id].buffer()], region_of(graph[id]).second);
      }
    }
    for (const ir::Store& store : segment.program.stores) {
      const int buffer = segment.buffers[store.buffer];
      written.emplace(buffer, ir::kStoredRegion);
      for (const int64_t region : store.overwritten) {
        written.emplace(buffer, region);
      }
      if (puts(graph[store.value].op)) {
        read.emplace(buffer, ir::kStoredRegion);
      }
    }

    size_t at = bundles.size() - std::min(bundles.size(), kMostCandidates);
    for (const ir::Region& region : read) {
      at = std::max(at, after_writes[region]);
    }
    for (const ir::Region& region : written) {
      at = std::max(at, after_reads[region]);
    }
    Load load = load_of(segment.program, model, guards);
    load.small = load.small && segment.members.empty() && !segment.is_routine();
    load.matmul =
        multiplies(segment) ? std::optional(hash_of_operations(segment.program)) : std::nullopt;
    if (const ir::Recurrence* recurrence = segment.recurrence()) {
      // Each leaves most of the device idle, as the two directions of a layer do.
      load = {.segments = Load::kMostMatmuls / 2,
              .small = true,
              .matmul = recurrence->step->graph.hash()};
    }
    while (at < bundles.size() && !loads[at].takes(load)) {
      ++at;
    }
    if (at == bundles.size()) {
      bundles.emplace_back();
      loads.push_back(load);
    } else {
      loads[at] = loads[at] + load;
    }
    bundles[at].push_back(std::move(segment));

    for (const ir::Region& region : read) {
      after_reads[region] = std::max(after_reads[region], at + 1);
    }
    for (const ir::Region& region : written) {
      after_writes[region] = std::max(after_writes[region], at + 1);
    }
  }
  return bundles;
}

const char* why_apart(const Bundle& earlier, const Bundle& later) {
  if (earlier[0].calls_library() || later[0].calls_library()) {
    return "one is a library step";
  }
  if (earlier[0].is_routine() || later[0].is_routine()) {
    return "one is a recurrence";
  }
  for (const Segment& b : later[0].members.empty() ? later : later[0].members) {
    for (const Segment& a : earlier[0].members.empty() ? earlier : earlier[0].members) {
      const auto& refusals = (a.number < b.number ? b : a).refusals;
      if (const auto found = refusals.find(std::min(a.number, b.number)); found != refusals.end()) {
        return found->second;
      }
    }
  }
  return "one waits for a whole result or a write to memory, or they are far apart in the program";
}

}  // namespace jitfuse::fusion
