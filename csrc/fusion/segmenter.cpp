#include "fusion/segmenter.h"

#include <algorithm>

#include "fusion/hazards.h"
#include "fusion/materialise.h"
#include "ir/builder.h"
#include "ir/library.h"
#include "schedule/domain.h"
#include "schedule/reach.h"
#include "schedule/schedule.h"
#include "schedule/survey.h"
#include "support/error.h"

namespace jitfuse::fusion {
namespace {

struct Member {
  const Task* task = nullptr;
  Reads reads;
};

/// Tasks that share a kernel, and all that they need.
struct Group : schedule::Cohort {
  std::vector<Member> members;
  std::set<Id> computed;
  std::set<Id> fetched;  ///< materialised values, which an earlier kernel has stored
  std::set<int> read;    ///< buffers
  std::set<int> written;
  double instructions = 0;
  std::map<int, const char*> refusals;

  const Task& first() const { return *members[0].task; }
};

class Segmenter {
 public:
  Segmenter(const ir::Program& program, Agenda agenda, const CostModel& model, const Limits& limits,
            Guards& guards)
      : graph_(program.graph),
        guards_(guards),
        model_(model),
        limits_(limits),
        agenda_(std::move(agenda)),
        given_buffers_(static_cast<int>(program.buffers.size())) {
    for (const ir::Store& store : program.stores) {
      for (const int64_t region : store.overwritten) {
        overwritten_.emplace(store.buffer, region);
      }
    }
    for (const Task& task : agenda_.tasks) {
      place(group_of(task));
    }
  }

  /// The program's stores that would overwrite something before it is read.
  const std::set<int>& premature() const { return premature_; }

  Segmentation finish() {
    drop_unread_intermediates();
    Segmentation result{agenda_.buffers, {}};
    for (int at = 0; at < std::ssize(groups_); ++at) {
      if (!groups_[at].members.empty()) {
        result.segments.emplace_back(extract(groups_[at])).number = at;
      }
    }
    return result;
  }

 private:
  bool is_materialised(Id id) const { return agenda_.storage[id] != Storage::None; }
  bool calls(const Group& group) const {
    return !group.first().copies && graph_[group.first().store.value].op == Op::Library;
  }
  const Shape& shape_of(const Task& task) const { return graph_[task.store.value].shape; }

  Group group_of(const Task& task) const {
    const Id root = task.store.value;
    Group group{.members = {{&task}}, .written = {task.store.buffer}, .instructions = 1};
    group.shapes = {&shape_of(task)};
    const auto fetch = [&](Id id) {
      group.fetched.insert(id);
      group.read.insert(agenda_.homes.at(id).buffer);
    };
    if (task.copies) {
      fetch(root);
      return group;
    }
    if (schedule::has_domain(graph_[root])) {
      group.domain = schedule::domain_of(graph_, graph_[root]);
      group.reductions = 1;
    }
    bool endangered = false;
    group.computed = {root};
    for (std::vector<Id> pending{root}; !pending.empty();) {
      const ir::Node& node = graph_[pending.back()];
      pending.pop_back();
      group.instructions += instructions(node);
      if (node.op == Op::Load) {
        group.read.insert(node.buffer());
        endangered = endangered || overwritten_.contains(region_of(node));
      }
      for (const Id operand : node.operands) {
        if (is_materialised(operand)) {
          fetch(operand);
        } else if (group.computed.insert(operand).second) {
          pending.push_back(operand);
        }
      }
    }
    group.nodes = group.computed.size();
    if (endangered) {
      group.members[0].reads = reads_of(graph_, agenda_, task, overwritten_);
    }
    return group;
  }

  double unshared_instructions(const Group& host, const Group& guest) const {
    double total = 1;  // for the store
    for (const Id id : guest.computed) {
      total += host.computed.contains(id) ? 0 : instructions(graph_[id]);
    }
    return total;
  }

  /// Whether `guest` needs what `host` stores only at the points where `host` computes it.
  bool reads_in_place(const Group& host, const Group& guest, const schedule::Domain& domain) const {
    const Id root = guest.first().store.value;
    std::vector<schedule::Visit> pending{{root, domain.coordinates_of(graph_[root].shape).value()}};
    for (std::set<schedule::Visit> seen; !pending.empty();) {
      const schedule::Visit visit = std::move(pending.back());
      pending.pop_back();
      for (schedule::Visit& inner : operands_of(graph_, visit)) {
        if (!is_materialised(inner.node)) {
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

  bool is_safe(const Member& writer, const Member& reader,
               const std::optional<schedule::Domain>& domain) const {
    return reader.reads.empty() ||
           fusion::is_safe(graph_, agenda_, *writer.task, *reader.task, reader.reads, domain);
  }

  /// Whether no thread of a kernel with both would read what another one overwrites.
  bool is_safe(const Group& host, const Group& guest) const {
    const auto& domain = host.domain ? host.domain : guest.domain;
    const Member& added = guest.members[0];
    const auto all_members = [&](const auto& test) {
      return std::ranges::all_of(host.members, test);
    };
    return is_safe(added, added, domain) && all_members([&](const Member& member) {
             return is_safe(member, added, domain) && is_safe(added, member, domain) &&
                    (host.domain == domain || member.reads.empty() ||
                     all_members(
                         [&](const Member& other) { return is_safe(other, member, domain); }));
           });
  }

  bool needs_only_kept(const Group& host, const Group& guest) const {
    return std::ranges::all_of(guest.fetched, [&](Id id) {
      return !host.computed.contains(id) || agenda_.storage[id] == Storage::Kept;
    });
  }

  /// Why they cannot be one kernel, or null. With `depends`, `guest` reads what `host` stores.
  const char* refusal(const Group& host, const Group& guest, bool depends) const {
    const Task& task = guest.first();
    const auto& domain = host.domain ? host.domain : guest.domain;
    const bool may_repeat = depends && !task.updates && task.store.overwritten.empty();
    if (calls(host) || calls(guest)) {
      return "one is a library step";
    }
    if (const char* reason =
            schedule::refusal(host, guest, depends, may_repeat, limits_, guards_)) {
      return reason;
    }
    if (domain && !task.copies && !reads_in_place(host, guest, *domain)) {
      return "one needs other rows of the other";
    }
    if (!domain && depends &&
        !(needs_only_kept(host, guest) && reads_in_place(host, guest, {shape_of(task)}))) {
      return "the value between them is cheaper to store than to compute for each use";
    }
    return is_safe(host, guest) ? nullptr : "one overwrites what the other reads elsewhere";
  }

  /// The time that `guest` saves by joining `host`, or why it does not.
  std::variant<double, const char*> saving(const Group& host, const Group& guest) const {
    const bool depends =
        std::ranges::any_of(guest.fetched, [&](Id id) { return host.computed.contains(id); });
    const double added = unshared_instructions(host, guest);
    // A tile has too few threads for much work, and could take only some of its components.
    constexpr double kLongestEpilogue = 64;
    const bool is_double = graph_[guest.first().store.value].dtype == DType::F64;
    const int scale = is_double ? schedule::slowness_of(DType::F64) : 1;
    const bool is_too_large = host.instructions + added > limits_.instructions ||
                              (limits_.is_of_components && host.domain && host.domain->is_matmul &&
                               guest.instructions > scale * kLongestEpilogue);
    if (const char* reason = depends && guest.first().copies ? "one copies the other's result"
                             : is_too_large                  ? "the kernel would be too large"
                                                             : refusal(host, guest, depends)) {
      return reason;
    }
    const Shape& shape = guest.domain ? guest.domain->shape : shape_of(guest.first());
    const auto points = static_cast<double>(guards_.hint(product(shape)));
    size_t buffers = host.read.size() + host.written.size() +
                     (host.written.contains(guest.first().store.buffer) ? 0 : 1);
    double shared_bytes = 0;
    for (const int buffer : guest.read) {
      if (host.read.contains(buffer)) {
        const auto length = static_cast<double>(guards_.hint(agenda_.buffers[buffer].length));
        shared_bytes += std::min(points, length) * bytes(agenda_.buffers[buffer].dtype);
      } else {
        ++buffers;
      }
    }
    // Unrelated work could lie in memory in a way that the rows' schedule reads badly.
    constexpr double kAGather = 6;  // instructions, with that for its index
    const bool unrelated = host.domain != guest.domain && !depends && shared_bytes < points &&
                           !(limits_.is_of_components && guest.instructions - added >= kAGather);
    if (unrelated || buffers > limits_.buffers) {
      return unrelated ? "they share no data" : "the kernel would have too many buffers";
    }
    return (depends ? 2 : 1) * CostModel::kLaunch + model_.moving(shared_bytes) +
           model_.computing(points, guest.instructions - added);
  }

  /// The first group that `guest` could join, given what it reads and what it overwrites.
  size_t earliest_for(const Group& guest) const {
    // The limit keeps this linear, and results from being made long before their use.
    constexpr size_t kMostCandidates = 32;
    const Task& task = guest.first();
    size_t earliest = groups_.size() - std::min(groups_.size(), kMostCandidates);
    for (const Id id : guest.fetched) {
      const bool whole = agenda_.storage[id] <= Storage::Stored && !task.copies;
      earliest = std::max(earliest, built_in_.at(id) + (whole ? 0 : 1));
    }
    if (task.updates && built_in_.contains(*task.updates)) {
      earliest = std::max(earliest, built_in_.at(*task.updates) + 1);
    }
    for (const int64_t region : task.store.overwritten) {
      if (const auto reader = last_readers_.find({task.store.buffer, region});
          reader != last_readers_.end()) {
        earliest = std::max(earliest, reader->second);
      }
    }
    return earliest;
  }

  /// The groups that overwrite what `member` reads, each with the program's store that it serves.
  std::set<std::pair<size_t, int>> overwriters_of(const Member& member) const {
    std::set<std::pair<size_t, int>> found;
    for (const auto& [region, offsets] : member.reads) {
      if (const auto writers = overwriters_.find(region); writers != overwriters_.end()) {
        found.insert(writers->second.begin(), writers->second.end());
      }
    }
    return found;
  }

  /// The group that has another result of the step that `guest` calls, or else a new one.
  size_t same_call(const Group& guest) const {
    const ir::Node& result = graph_[guest.first().store.value];
    size_t at = groups_.size();
    while (!is_matmul(result) && at-- > 0) {
      if (calls(groups_[at]) && is_same_call(graph_[groups_[at].first().store.value], result)) {
        return at;
      }
    }
    return groups_.size();
  }

  void place(Group guest) {
    const Member& member = guest.members[0];
    const auto overwriters = overwriters_of(member);
    const size_t end = overwriters.empty() ? groups_.size() : overwriters.begin()->first + 1;
    size_t best = calls(guest) ? same_call(guest) : groups_.size();
    double most = 0;
    for (size_t at = earliest_for(guest); at < end; ++at) {
      const auto saved = saving(groups_[at], guest);
      if (const auto* reason = std::get_if<const char*>(&saved)) {
        guest.refusals[static_cast<int>(at)] = *reason;
      } else if (std::get<double>(saved) > most) {
        most = std::get<double>(saved);
        best = at;
      }
    }
    if (best == groups_.size()) {
      for (const auto& [group, request] : overwriters) {
        premature_.insert(request);
      }
      if (!is_safe(member, member, guest.domain)) {
        premature_.insert(member.task->request);
      }
    }
    note_accesses(member, best);
    if (best == groups_.size()) {
      groups_.push_back(std::move(guest));
    } else {
      absorb(groups_[best], std::move(guest));
    }
  }

  void note_accesses(const Member& member, size_t group) {
    const Task& task = *member.task;
    for (const Id id : task.builds) {
      built_in_[id] = std::max(built_in_[id], group);
    }
    for (const auto& [region, offsets] : member.reads) {
      last_readers_[region] = std::max(last_readers_[region], group);
    }
    for (const int64_t region : task.store.overwritten) {
      overwriters_[{task.store.buffer, region}].emplace(group, task.request);
    }
  }

  void absorb(Group& host, Group guest) const {
    host.instructions += unshared_instructions(host, guest);
    host.members.push_back(std::move(guest.members[0]));
    host.domain = host.domain ? host.domain : guest.domain;
    host.reductions += guest.reductions;
    for (const Id id : guest.fetched) {
      if (!host.computed.contains(id)) {
        host.fetched.insert(id);
      } else if (agenda_.homes.at(id).buffer >= given_buffers_ && !agenda_.homes.at(id).part) {
        guest.read.erase(agenda_.homes.at(id).buffer);
      }
    }
    host.shapes.push_back(guest.shapes[0]);
    host.computed.merge(guest.computed);
    host.nodes = host.computed.size();
    host.read.merge(guest.read);
    host.written.merge(guest.written);
  }

  /// A value that only its own kernel uses needs no memory after all.
  void drop_unread_intermediates() {
    std::set<int> read;
    for (const Group& group : groups_) {
      read.insert(group.read.begin(), group.read.end());
    }
    for (Group& group : groups_) {
      std::erase_if(group.members, [&](const Member& member) {
        const int buffer = member.task->store.buffer;
        return buffer >= given_buffers_ && !read.contains(buffer);
      });
    }
  }

  Segment extract(const Group& group) const {
    Segment segment{.refusals = group.refusals};
    ir::Graph& graph = segment.program.graph;
    std::map<int, int> numbers;
    const auto local = [&](int buffer) {
      const auto [place, fresh] = numbers.emplace(buffer, segment.buffers.size());
      if (fresh) {
        segment.buffers.push_back(buffer);
        segment.program.buffers.push_back(agenda_.buffers[buffer]);
      }
      return place->second;
    };
    const auto fetch = [&](Id id) {
      const ir::Store& home = agenda_.homes.at(id);
      return graph.add({.op = Op::Load,
                        .dtype = graph_[id].dtype,
                        .shape = graph_[id].shape,
                        .indices = {offset_of(graph_, home)},
                        .attribute = ir::BufferNumber(local(home.buffer)),
                        .constant = ir::kStoredRegion});
    };
    std::map<Id, Id> copies;
    for (const Id id : group.computed) {
      ir::Node node = graph_[id];
      node.attribute =
          node.op == Op::Load ? ir::BufferNumber(local(node.buffer())) : node.attribute;
      for (Id& operand : node.operands) {
        operand = group.fetched.contains(operand) ? fetch(operand) : copies.at(operand);
      }
      copies[id] = graph.add(std::move(node));
    }
    for (const Member& member : group.members) {
      ir::Store store = member.task->store;
      store.value = member.task->copies ? fetch(store.value) : copies.at(store.value);
      store.buffer = local(store.buffer);
      segment.program.stores.push_back(std::move(store));
    }
    return segment;
  }

  const ir::Graph& graph_;
  Guards& guards_;
  const CostModel& model_;
  const Limits& limits_;
  Agenda agenda_;
  int given_buffers_;
  std::vector<Group> groups_;
  std::map<Id, size_t> built_in_;  ///< the last group that writes a materialised value's home
  std::set<Region> overwritten_;
  std::map<Region, size_t> last_readers_;
  std::map<Region, std::set<std::pair<size_t, int>>> overwriters_;
  std::set<int> premature_;
};

}  // namespace

Segmentation segment(const ir::Program& program, const DeviceProperties& device,
                     const Limits& limits, Guards& guards) {
  constexpr int kMostAttempts = 3;  // the last defers every store that overwrites
  const CostModel model(device);
  const Pins pins = pin_library_values(program);
  const std::vector<Storage> storage = choose_storage(program, pins, model, limits, guards);
  std::set<int> deferred;
  for (int attempt = 1;; ++attempt) {
    Segmenter segmenter(program, list_tasks(program, storage, pins, deferred), model, limits,
                        guards);
    if (segmenter.premature().empty()) {
      return segmenter.finish();
    }
    ensure(attempt <= kMostAttempts,
           "no order of kernels reads each input before it is overwritten");
    for (int at = 0; at < std::ssize(program.stores); ++at) {
      if (attempt < kMostAttempts ? segmenter.premature().contains(at)
                                  : !program.stores[at].overwritten.empty()) {
        deferred.insert(at);
      }
    }
  }
}

}  // namespace jitfuse::fusion
