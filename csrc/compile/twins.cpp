#include "compile/twins.h"

#include <algorithm>
#include <unordered_map>

#include "schedule/survey.h"
#include "support/hash.h"

namespace jitfuse::compile {
namespace {

/// All that a schedule may ask of a buffer.
bool is_like(const ir::Buffer& a, const ir::Buffer& b, Guards& guards) {
  return a.dtype == b.dtype && guards.divisible(b.address - a.address, kWidestAccess) &&
         (a.length == b.length || schedule::fits_32_bits(b.length, guards));
}

bool is_like(const fusion::Segment& a, const fusion::Segment& b, Guards& guards) {
  return a.members.empty() && b.members.empty() && a.program.stores == b.program.stores &&
         a.program.graph.is_like(b.program.graph) &&
         std::ranges::equal(a.program.buffers, b.program.buffers,
                            [&](const auto& x, const auto& y) { return is_like(x, y, guards); });
}

}  // namespace

std::vector<Likeness> find_twins(std::span<const fusion::Bundle* const> bundles,
                                 const Guards& guards) {
  std::unordered_map<uint64_t, std::vector<size_t>> models;
  const auto likeness = [&](size_t at) -> Likeness {
    uint64_t hash = 0;
    for (const fusion::Segment& segment : *bundles[at]) {
      hash = mix(hash, segment.program.graph.hash());
    }
    std::vector<size_t>& candidates = models[hash];
    for (const size_t model : candidates) {
      Guards trial = guards;
      if (std::ranges::equal(*bundles[model], *bundles[at],
                             [&](const auto& a, const auto& b) { return is_like(a, b, trial); })) {
        return {model, trial.conditions()};
      }
    }
    constexpr size_t kMostCandidates = 16;
    if (candidates.size() < kMostCandidates) {
      candidates.push_back(at);
    }
    return {at};
  };
  std::vector<Likeness> all;
  while (all.size() < bundles.size()) {
    all.push_back(likeness(all.size()));
  }
  return all;
}

}  // namespace jitfuse::compile
