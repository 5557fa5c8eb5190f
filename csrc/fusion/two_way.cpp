#include "fusion/two_way.h"

#include <algorithm>

#include "fusion/joining.h"
#include "fusion/materialise.h"
#include "ir/builder.h"
#include "ir/simplify.h"
#include "schedule/passes.h"
#include "schedule/two_way.h"

namespace jitfuse::fusion {
namespace {

using schedule::Domain;
using schedule::Visit;

/// Its domain, if it reduces, and writes only whole buffers of its own.
std::optional<Domain> joinable_domain(const Segment& segment) {
  const auto domain = schedule::domain_of(segment.program.graph);
  const auto is_whole = [&](const ir::Store& store) {
    return !store.part && !domain->repeats(segment.program.graph[store.value].shape);
  };
  return domain && !domain->scans && !domain->is_matmul &&
                 std::ranges::all_of(segment.program.stores, is_whole)
             ? domain
             : std::nullopt;
}

/// Whether the rows of `other` are the columns of `rows`, whatever the axes that each is seen as.
bool is_across(const Domain& rows, const Domain& other) {
  const auto placed = rows.coordinates_of(other.shape);
  if (!placed || product(other.shape) != product(rows.shape) || other.rows() != rows.length()) {
    return false;
  }
  const Domain columns = rows.across();
  for (int axis = 0; axis < std::ssize(*placed); ++axis) {
    if ((other.is_reduced(axis) ? rows : columns).varies({&(*placed)[axis], 1})) {
      return false;
    }
  }
  return true;
}

/// Whether `columns` needs its totals only for its results of one element per column, and of what
/// `rows` stores only the element or the row at hand.
bool takes_one_pass(const Segment& columns, const Segment& rows, const Domain& domain) {
  const ir::Graph& graph = columns.program.graph;
  std::vector<Visit> starts;
  for (Id id = 0; id < graph.size(); ++id) {
    if (schedule::fields_of(graph[id].op) > 1) {
      return false;  // it would take several registers for each column
    }
    if (reduces(graph[id].op)) {
      const Id operand = graph[id].operands[0];
      starts.push_back({operand, domain.coordinates_of(graph[operand].shape).value()});
    }
  }
  std::vector<Visit> results;
  for (const ir::Store& store : columns.program.stores) {
    const Shape& shape = graph[store.value].shape;
    const bool whole = product(shape) == product(domain.shape);
    (whole ? starts : results)
        .push_back({store.value, whole ? domain.coordinates_of(shape).value() : axes_of(shape)});
  }
  const auto is_at_hand = [&](std::vector<Visit> pending, bool in_rows) {
    for (std::set<Visit> seen; !pending.empty();) {
      const Visit visit = std::move(pending.back());
      pending.pop_back();
      const ir::Node& node = graph[visit.node];
      if (reduces(node.op)) {
        if (in_rows) {
          return false;
        }
        continue;
      }
      if (const ir::Store* home =
              node.op == Op::Load ? store_into(rows, columns.buffers[node.buffer()]) : nullptr) {
        const auto own = domain.coordinates_of(rows.program.graph[home->value].shape).value();
        if (!in_rows || substitute(node.indices[0], visit.coordinates) !=
                            substitute(offset_of(rows.program.graph, *home), own)) {
          return false;
        }
      }
      for (Visit& inner : operands_of(graph, visit)) {
        if (seen.insert(inner).second) {
          pending.push_back(std::move(inner));
        }
      }
    }
    return true;
  };
  return is_at_hand(std::move(starts), true) && is_at_hand(std::move(results), false);
}

/// The same reduction over the axes of `domain`, which its operand is a reshape of.
Value reduce_across(ir::Graph& graph, const ir::Node& node, const Domain& domain) {
  const Value operand{&graph, node.operands[0]};
  graph.set_origin(origin_of(node));
  const Value totals = reduce(
      node.op, reindex(operand, domain.shape, domain.coordinates_of(operand.shape()).value()),
      domain.kept());
  return reindex(totals, node.shape, Domain{node.shape, {}}.coordinates_of(totals.shape()).value());
}

/// `rows`, which may have been joined before, with the work of `columns` after its own.
Segment join(Segment rows, Segment columns, const Domain& domain) {
  Segment joined = rows;
  if (joined.members.empty()) {
    rows.buffers = ir::natural_order(rows.buffers.size());
    joined.members.push_back(std::move(rows));
  }
  ir::Graph& graph = joined.program.graph;
  columns.buffers = append(joined, columns, [&](ir::Node node) {
    return reduces(node.op) ? reduce_across(graph, node, domain).id : graph.add(std::move(node));
  });
  joined.members.push_back(std::move(columns));
  return joined;
}

class Joiner {
 public:
  Joiner(std::vector<Segment> segments, const DeviceProperties& device,
         const schedule::History& history, const Guards& guards)
      : segments_(std::move(segments)), device_(device), history_(history), guards_(guards) {
    for (const Segment& segment : segments_) {
      traffic_.push_back(traffic_of(segment));
      domains_.push_back(joinable_domain(segment));
    }
  }

  std::vector<Segment> run(int given_buffers) {
    constexpr size_t kFarthest = 16;  // keeps this linear
    for (size_t first = 0; first < segments_.size(); ++first) {
      size_t at = first;
      for (size_t other = first - std::min(first, kFarthest);
           domains_[at] && other < std::min(first + kFarthest, segments_.size()); ++other) {
        at = attempt(at, other).value_or(at);
      }
    }
    std::erase_if(segments_, [](const Segment& segment) { return segment.program.stores.empty(); });
    for (Segment& segment : segments_) {
      if (!segment.members.empty()) {  // these need no memory between them while they run as one
        drop_unread_stores(segment, traffic_, given_buffers);
      }
    }
    return std::move(segments_);
  }

 private:
  /// Where the joined segment now is, if the two can be joined.
  std::optional<size_t> attempt(size_t rows, size_t columns) {
    if (!domains_[columns] || !segments_[columns].members.empty() ||
        !is_across(*domains_[rows], *domains_[columns]) || !shares_elements(rows, columns) ||
        intersect(traffic_[rows].read, traffic_[columns].written)) {
      return std::nullopt;
    }
    const Domain domain = *domains_[rows];
    const size_t place = can_move(traffic_, columns, rows) ? rows : columns;
    if ((place == columns && !can_move(traffic_, rows, columns)) || needs_totals(columns, rows) ||
        !takes_one_pass(segments_[columns], segments_[rows], domain)) {
      return std::nullopt;
    }
    Segment joined = join(segments_[rows], segments_[columns], domain);
    if (!suits_schedule(joined.program)) {
      return std::nullopt;
    }
    for (const size_t member : {rows, columns}) {
      segments_[member] = {};
      traffic_[member] = {};
      domains_[member].reset();
    }
    traffic_[place] = traffic_of(joined);
    domains_[place] = domain;
    segments_[place] = std::move(joined);
    return place;
  }

  /// Whether `columns` reads a buffer of about the domain's size that `rows` uses too.
  bool shares_elements(size_t rows, size_t columns) const {
    const Segment& segment = segments_[columns];
    const int64_t elements = guards_.hint(product(domains_[rows]->shape));
    for (size_t at = 0; at < segment.buffers.size(); ++at) {
      const int buffer = segment.buffers[at];
      if ((traffic_[rows].read.contains(buffer) || traffic_[rows].written.contains(buffer)) &&
          2 * guards_.hint(segment.program.buffers[at].length) >= elements) {
        return true;
      }
    }
    return false;
  }

  /// Whether `columns` reads what was stored by columns that have joined `rows` before.
  bool needs_totals(size_t columns, size_t rows) const {
    const Segment& joined = segments_[rows];
    for (size_t at = 1; at < joined.members.size(); ++at) {
      for (const int buffer : traffic_of(joined.members[at]).written) {
        if (traffic_[columns].read.contains(joined.buffers[buffer])) {
          return true;
        }
      }
    }
    return false;
  }

  bool suits_schedule(const ir::Program& program) const {
    Guards trial(guards_.symbols());
    return program.buffers.size() <= Limits().buffers &&
           schedule_two_way(program, schedule::survey(program, trial), device_, history_, trial);
  }

  std::vector<Segment> segments_;  ///< one that has joined another is empty
  std::vector<Traffic> traffic_;
  std::vector<std::optional<Domain>> domains_;
  const DeviceProperties& device_;
  const schedule::History& history_;
  const Guards& guards_;
};

}  // namespace

std::vector<Segment> join_two_way(std::vector<Segment> segments, int given_buffers,
                                  const DeviceProperties& device, const schedule::History& history,
                                  const Guards& guards) {
  return Joiner(std::move(segments), device, history, guards).run(given_buffers);
}

}  // namespace jitfuse::fusion
