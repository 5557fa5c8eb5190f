#include "fusion/segmenter.h"

#include <algorithm>

#include "fusion/cuts.h"
#include "ir/builder.h"
#include "schedule/domain.h"
#include "schedule/reach.h"

namespace jitfuse::fusion {
namespace {

using ir::Id;
using ir::Op;

/// Stores that share a kernel, and all that they need.
struct Group {
  std::vector<ir::Store> stores;
  std::set<Id> computed;
  std::set<Id> fetched;  ///< cut values, which an earlier kernel has stored
  std::set<int> read;    ///< buffers
  double instructions = 0;
  std::optional<schedule::Domain> domain;
  int reductions = 0;
};

class Segmenter {
 public:
  Segmenter(const ir::Program& program, const DeviceProperties& device, const ir::Guards& guards)
      : graph_(program.graph),
        guards_(guards),
        model_(device),
        cut_(choose_cuts(program, model_, guards)),
        buffers_(program.buffers),
        stores_(program.stores),
        given_buffers_(static_cast<int>(program.buffers.size())) {}

  Segmentation run() {
    store_cut_values();
    std::stable_sort(stores_.begin(), stores_.end(),
                     [](const ir::Store& a, const ir::Store& b) { return a.value < b.value; });
    for (const ir::Store& store : stores_) {
      place(group_of(store));
    }
    drop_unread_intermediates();
    Segmentation result{buffers_, {}};
    for (const Group& group : groups_) {
      result.segments.push_back(extract(group));
    }
    return result;
  }

 private:
  void store_cut_values() {
    for (const ir::Store& store : stores_) {
      homes_.emplace(store.value, store);
    }
    for (Id id = 0; id < graph_.size(); ++id) {
      if (cut_[id] && !homes_.contains(id)) {
        stores_.push_back({id, static_cast<int>(buffers_.size()), preferred_order(graph_[id])});
        buffers_.push_back({graph_[id].dtype, product(graph_[id].shape), 0});
        homes_.emplace(id, stores_.back());
      }
    }
  }

  Group group_of(const ir::Store& store) const {
    Group group{{store}, {store.value}};
    if (schedule::has_domain(graph_[store.value])) {
      group.domain = schedule::domain_of(graph_, graph_[store.value]);
      group.reductions = 1;
    }
    for (std::vector<Id> pending{store.value}; !pending.empty();) {
      const ir::Node& node = graph_[pending.back()];
      pending.pop_back();
      group.instructions += instructions(node);
      if (node.op == Op::Load) {
        group.read.insert(node.tag);
      }
      for (const Id operand : node.operands) {
        if (cut_[operand]) {
          group.fetched.insert(operand);
          group.read.insert(homes_.at(operand).buffer);
        } else if (group.computed.insert(operand).second) {
          pending.push_back(operand);
        }
      }
    }
    return group;
  }

  double unshared_instructions(const Group& host, const Group& guest) const {
    double total = 0;
    for (const Id id : guest.computed) {
      total += host.computed.contains(id) ? 0 : instructions(graph_[id]);
    }
    return total;
  }

  /// Whether `guest` needs what `host` stores only at the points where `host` computes it.
  bool reads_in_place(const Group& host, const Group& guest, const schedule::Domain& domain) const {
    const Id root = guest.stores[0].value;
    std::vector<schedule::Visit> pending{{root, domain.coordinates_of(graph_[root].shape).value()}};
    for (std::set<schedule::Visit> seen; !pending.empty();) {
      const schedule::Visit visit = std::move(pending.back());
      pending.pop_back();
      for (schedule::Visit& inner : operands_of(graph_, visit, guards_)) {
        if (!cut_[inner.node]) {
          if (seen.insert(inner).second) {
            pending.push_back(std::move(inner));
          }
        } else if (host.computed.contains(inner.node) &&
                   inner.coordinates != domain.coordinates_of(graph_[inner.node].shape)) {
          return false;
        }
      }
    }
    return true;
  }

  /// Why no schedule covers both, or null. With `depends`, `guest` reads what `host` stores.
  const char* refusal(const Group& host, const Group& guest, bool depends) const {
    constexpr int kMostReductions = 12;
    constexpr size_t kMostNodes = 1500;
    const auto& domain = host.domain ? host.domain : guest.domain;
    if (!domain) {
      if (depends) {
        return "the value between them was cut for a reason";
      }
      return product(graph_[host.stores[0].value].shape) ==
                     product(graph_[guest.stores[0].value].shape)
                 ? nullptr
                 : "they have different numbers of elements";
    }
    if (host.domain && guest.domain && (host.domain != guest.domain || domain->scans)) {
      return "they reduce different axes or shapes";
    }
    const auto fits = [&](const ir::Store& store) {
      return domain->coordinates_of(graph_[store.value].shape).has_value();
    };
    if (!fits(guest.stores[0]) || !std::all_of(host.stores.begin(), host.stores.end(), fits)) {
      return "a result has neither the shape of the rows nor that of their elements";
    }
    if (host.reductions + guest.reductions > kMostReductions ||
        host.computed.size() + guest.computed.size() > kMostNodes) {
      return "the kernel would be too large";
    }
    return reads_in_place(host, guest, *domain) ? nullptr : "one needs other rows of the other";
  }

  /// The time that `guest` saves by joining `host`, or 0 if it cannot.
  double saving(const Group& host, const Group& guest, bool depends) const {
    if (refusal(host, guest, depends) != nullptr) {
      return 0;
    }
    const ir::Shape& shape =
        guest.domain ? guest.domain->shape : graph_[guest.stores[0].value].shape;
    const auto points = static_cast<double>(guards_.hint(product(shape)));
    size_t buffers = host.read.size() + host.stores.size() + 1;
    double shared_bytes = 0;
    for (const int buffer : guest.read) {
      if (host.read.contains(buffer)) {
        const auto length = static_cast<double>(guards_.hint(buffers_[buffer].length));
        shared_bytes += std::min(points, length) * bytes(buffers_[buffer].dtype);
      } else {
        ++buffers;
      }
    }
    // Unrelated work could lie in memory in a way that the rows' schedule reads badly.
    if (host.domain != guest.domain && !depends && shared_bytes < points) {
      return 0;
    }
    const double added = unshared_instructions(host, guest);
    if (buffers > kMostBuffers || host.instructions + added > kMostInstructions) {
      return 0;
    }
    return (depends ? 2 : 1) * CostModel::kLaunch + model_.moving(shared_bytes) +
           model_.computing(points, guest.instructions - added);
  }

  void place(Group guest) {
    // Looking only so far back keeps this linear, and results from being made long before their
    // use.
    constexpr size_t kMostCandidates = 32;
    size_t earliest = groups_.size() - std::min(groups_.size(), kMostCandidates);
    std::optional<size_t> last_writer;
    for (const int buffer : guest.read) {
      if (const auto writer = writers_.find(buffer); writer != writers_.end()) {
        last_writer = std::max(last_writer.value_or(0), writer->second);
      }
    }
    earliest = std::max(earliest, last_writer.value_or(0));
    size_t best = groups_.size();
    double most = 0;
    for (size_t at = earliest; at < groups_.size(); ++at) {
      if (const double saved = saving(groups_[at], guest, at == last_writer); saved > most) {
        most = saved;
        best = at;
      }
    }
    writers_[guest.stores[0].buffer] = best;
    if (best == groups_.size()) {
      groups_.push_back(std::move(guest));
      return;
    }
    Group& host = groups_[best];
    host.instructions += unshared_instructions(host, guest);
    host.stores.push_back(guest.stores[0]);
    host.domain = host.domain ? host.domain : guest.domain;
    host.reductions += guest.reductions;
    for (const Id id : std::set(guest.fetched)) {
      if (host.computed.contains(id)) {
        guest.fetched.erase(id);
        guest.read.erase(homes_.at(id).buffer);
      }
    }
    host.computed.merge(guest.computed);
    host.fetched.merge(guest.fetched);
    host.read.merge(guest.read);
  }

  /// A value that only its own kernel uses needs no memory after all.
  void drop_unread_intermediates() {
    std::set<int> read;
    for (const Group& group : groups_) {
      read.insert(group.read.begin(), group.read.end());
    }
    for (Group& group : groups_) {
      std::erase_if(group.stores, [&](const ir::Store& store) {
        return store.buffer >= given_buffers_ && !read.contains(store.buffer);
      });
    }
  }

  Segment extract(const Group& group) const {
    Segment segment;
    ir::Graph& graph = segment.program.graph;
    std::map<int, int> numbers;
    const auto local = [&](int buffer) {
      const auto [place, fresh] = numbers.emplace(buffer, segment.buffers.size());
      if (fresh) {
        segment.buffers.push_back(buffer);
        segment.program.buffers.push_back(buffers_[buffer]);
      }
      return place->second;
    };
    std::map<Id, Id> copies;
    for (const Id id : group.computed) {
      ir::Node node = graph_[id];
      node.tag = node.op == Op::Load ? local(node.tag) : node.tag;
      for (Id& operand : node.operands) {
        if (group.fetched.contains(operand)) {
          const ir::Store& home = homes_.at(operand);
          const ir::Shape& shape = graph_[operand].shape;
          const ir::Size offset = dot(axes_of(shape), dense_strides(shape, home.order));
          operand = load(graph, local(home.buffer), graph_[operand].dtype, shape, offset).id;
        } else {
          operand = copies.at(operand);
        }
      }
      copies[id] = graph.add(std::move(node));
    }
    for (const ir::Store& store : group.stores) {
      segment.program.stores.push_back({copies.at(store.value), local(store.buffer), store.order});
    }
    return segment;
  }

  const ir::Graph& graph_;
  const ir::Guards& guards_;
  CostModel model_;
  std::vector<bool> cut_;
  std::vector<ir::Buffer> buffers_;
  std::vector<ir::Store> stores_;
  int given_buffers_;
  std::map<Id, ir::Store> homes_;  ///< where a stored value can be read
  std::map<int, size_t> writers_;  ///< the group that stores a buffer
  std::vector<Group> groups_;
};

}  // namespace

Segmentation segment(const ir::Program& program, const DeviceProperties& device,
                     const ir::Guards& guards) {
  return Segmenter(program, device, guards).run();
}

}  // namespace jitfuse::fusion
