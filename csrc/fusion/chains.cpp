#include "fusion/chains.h"

#include <algorithm>
#include <utility>

#include "fusion/joining.h"
#include "ir/simplify.h"
#include "schedule/chain.h"
#include "schedule/domain.h"

namespace jitfuse::fusion {
namespace {

bool is_layer(const ir::Graph& graph, const ir::Node& node, const DeviceProperties& device,
              const Guards& guards) {
  return node.op == Op::Matmul && node.shape.size() == 2 &&
         std::max(guards.hint(node.shape[1]), guards.hint(part_of_k(graph, node))) <=
             schedule::widest_layer(graph[node.operands[0]].dtype, device);
}

class Chainer {
 public:
  Chainer(std::vector<Segment> segments, int given_buffers, const DeviceProperties& device,
          const schedule::History& history, Guards& guards)
      : segments_(std::move(segments)),
        given_buffers_(given_buffers),
        device_(device),
        history_(history),
        guards_(guards) {
    std::ranges::transform(segments_, std::back_inserter(traffic_), traffic_of);
  }

  std::vector<Segment> run() {
    constexpr size_t kFarthest = 16;  // keeps this linear
    for (size_t first = 0; first < segments_.size(); ++first) {
      bool is_chain = false;
      for (size_t next = first + 1;
           layers(first) > 0 && next < std::min(first + kFarthest, segments_.size()); ++next) {
        if (layers(next) > 0) {
          std::vector<size_t> members = feeders_of(next, first + 1);
          members.insert(members.begin(), first);
          members.push_back(next);
          is_chain = attempt(members, first) || is_chain;
        }
      }
      for (const size_t feeder : is_chain ? feeders_of(first, first - std::min(first, kFarthest))
                                          : std::vector<size_t>()) {
        attempt({feeder, first}, first);
      }
    }
    std::erase_if(segments_, [](const Segment& segment) { return segment.program.stores.empty(); });
    return std::move(segments_);
  }

 private:
  bool fills_own_buffers(size_t at) const {
    const Segment& segment = segments_[at];
    return !segment.program.stores.empty() && !segment.is_routine() &&
           std::ranges::none_of(segment.program.stores, [](const ir::Store& store) {
             return store.part || !store.overwritten.empty();
           });
  }

  size_t layers(size_t at) const {
    const ir::Graph& graph = segments_[at].program.graph;
    const std::vector<Id> ids = schedule::matmuls_of(graph);
    return !ids.empty() && is_layer(graph, graph[ids[0]], device_, guards_) && fills_own_buffers(at)
               ? ids.size()
               : 0;
  }

  /// The pointwise segments from `from` on whose results `reader` needs.
  std::vector<size_t> feeders_of(size_t reader, size_t from) const {
    std::vector<size_t> found;
    for (size_t at = from; at < reader; ++at) {
      if (intersect(traffic_[at].written, traffic_[reader].read) && fills_own_buffers(at) &&
          !schedule::domain_of(segments_[at].program.graph)) {
        found.push_back(at);
      }
    }
    return found;
  }

  /// Fixes all extents but the rows. False if one of them has changed before.
  bool fix_widths(const ir::Program& program, Guards& guards) const {
    const ir::Graph& graph = program.graph;
    const std::vector<Id> ids = schedule::matmuls_of(graph);
    Shape widths;
    for (const Id id : ids) {
      widths.insert(widths.end(), {graph[id].shape[1], part_of_k(graph, graph[id])});
    }
    for (const ir::Store& store : program.stores) {
      widths.push_back(quotient(product(graph[store.value].shape), graph[ids[0]].shape[0]));
    }
    return std::ranges::all_of(widths, [&](const Size& each) {
      const Size rest = guards.resolve(expand(each));
      return history_.may_fix(rest) && !rest.mentions([](const ir::Atom& atom) {
        return atom->kind != ir::Atom::Kind::Symbol;
      }) && guards.pin(rest) > 0;
    });
  }

  /// Joins the `members` at `place`, if the others need the first and all is well.
  bool attempt(const std::vector<size_t>& members, size_t place) {
    constexpr size_t kMostLayers = 8;  // each has code of its own
    const auto needs_first = [&](size_t at) {
      return intersect(traffic_[members[0]].written, traffic_[at].read);
    };
    if (std::none_of(members.begin() + 1, members.end(), needs_first) ||
        layers(members[0]) + layers(members.back()) > kMostLayers) {
      return false;
    }
    // The members' traffic is taken out of the way, and comes back unless they join.
    std::map<size_t, Traffic> own;
    std::ranges::for_each(members, [&](size_t at) { own[at] = std::exchange(traffic_[at], {}); });
    const bool all_move = std::ranges::all_of(members, [&](size_t at) {
      std::swap(traffic_[at], own[at]);
      const bool moves = can_move(traffic_, at, place);
      std::swap(traffic_[at], own[at]);
      return moves;
    });
    std::optional<Segment> joined = all_move ? join(members) : std::nullopt;
    for (const size_t at : members) {
      if (joined) {
        segments_[at] = {};
      } else {
        traffic_[at] = std::move(own[at]);
      }
    }
    if (joined) {
      traffic_[place] = traffic_of(*joined);
      segments_[place] = without_unused_buffers(std::move(*joined));
    }
    return joined.has_value();
  }

  /// Nothing unless the schedule of chains takes them.
  std::optional<Segment> join(const std::vector<size_t>& members) {
    constexpr Limits kLimits;
    Segment joined = segments_[members[0]];
    for (const size_t at : std::span(members).subspan(1)) {
      append(joined, segments_[at],
             [&](ir::Node node) { return joined.program.graph.add(std::move(node)); });
    }
    drop_unread_stores(joined, traffic_, given_buffers_);
    Guards trial = guards_;
    if (joined.program.buffers.size() > kLimits.buffers ||
        std::cmp_greater(joined.program.graph.size(), kLimits.nodes) ||
        !fix_widths(joined.program, trial)) {
      return std::nullopt;
    }
    joined.program = specialize_part(joined.program, trial);
    Guards scheduling = trial;
    if (!schedule_chain(joined.program, device_, history_, scheduling)) {
      return std::nullopt;
    }
    guards_ = std::move(trial);
    return joined;
  }

  /// What went from one layer to the next is then not even allocated.
  static Segment without_unused_buffers(Segment segment) {
    std::map<int, int> numbers;
    std::vector<ir::Buffer> buffers;
    std::vector<int> in_whole;
    const auto number = [&](int old) {
      const auto [place, is_new] = numbers.emplace(old, buffers.size());
      if (is_new) {
        buffers.push_back(segment.program.buffers[old]);
        in_whole.push_back(segment.buffers[old]);
      }
      return place->second;
    };
    ir::Program program =
        transform(segment.program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
          node.attribute =
              node.op == Op::Load ? ir::BufferNumber(number(node.buffer())) : node.attribute;
          return graph.add(std::move(node));
        });
    for (ir::Store& store : program.stores) {
      store.buffer = number(store.buffer);
    }
    program.buffers = std::move(buffers);
    segment.program = std::move(program);
    segment.buffers = std::move(in_whole);
    return segment;
  }

  std::vector<Segment> segments_;  ///< one that has joined another is empty
  std::vector<Traffic> traffic_;
  int given_buffers_;
  const DeviceProperties& device_;
  const schedule::History& history_;
  Guards& guards_;
};

}  // namespace

bool continues_chain(Value a, Value b, const DeviceProperties& device, const Guards& guards) {
  constexpr int kMostNodes = 64;
  const ir::Graph& graph = *a.graph;
  if (a.shape().size() != 2 ||
      guards.hint(b.shape()[1]) > schedule::widest_layer(a.dtype(), device)) {
    return false;
  }
  std::vector<Id> pending{a.id};
  for (int visited = 0; visited < kMostNodes && !pending.empty(); ++visited) {
    const ir::Node& node = graph[pending.back()];
    pending.pop_back();
    if (is_layer(graph, node, device, guards) && node.shape == a.shape()) {
      return true;
    }
    if (!schedule::is_collective(node) && product(node.shape) == product(a.shape())) {
      pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    }
  }
  return false;
}

std::vector<Segment> join_chains(std::vector<Segment> segments, int given_buffers,
                                 const DeviceProperties& device, const schedule::History& history,
                                 Guards& guards) {
  return Chainer(std::move(segments), given_buffers, device, history, guards).run();
}

}  // namespace jitfuse::fusion
