#include "transforms/rolling.h"

#include <algorithm>

#include "ir/recurrence.h"
#include "ir/simplify.h"
#include "schedule/domain.h"
#include "schedule/recurrence.h"
#include "transforms/unrolled.h"

namespace jitfuse::transforms {
namespace {

Value inserted_axis(Value x) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), 1);
  return reshaped(x, shape);
}

Value item_of(Value sequence, int64_t at, const Shape& shape) {
  std::vector<Size> coordinates = axes_of(shape);
  coordinates.insert(coordinates.begin(), at);
  return reindex(sequence, shape, coordinates);
}

/// How far the indices move from `a` to `b`, if both are views of one tensor that differ in no
/// more.
std::optional<std::vector<Size>> shift_between(const ir::Node& a, const ir::Node& b) {
  ir::Node moved = b;
  moved.indices = a.indices;
  if ((a.op != Op::Reindex && a.op != Op::Load) || a.operands != b.operands ||
      !differ_only_in_operands(a, moved)) {
    return std::nullopt;
  }
  std::vector<Size> shift(a.indices.size());
  std::ranges::transform(b.indices, a.indices, shift.begin(), std::minus());
  return std::ranges::none_of(shift, &Size::on_device) ? std::optional(shift) : std::nullopt;
}

/// The concatenation, in which evenly spaced views of one tensor are one view.
Value join_views(const std::vector<Value>& pieces, int axis) {
  ir::Graph& graph = *pieces[0].graph;
  const auto shift_after = [&](size_t at) {
    return at + 1 < pieces.size() ? shift_between(graph[pieces[at].id], graph[pieces[at + 1].id])
                                  : std::nullopt;
  };
  std::vector<Value> joined;
  for (size_t first = 0, last = 0; first < pieces.size(); first = ++last) {
    const auto shift = shift_after(first);
    while (shift && shift_after(last) == shift) {
      ++last;
    }
    ir::Node view = graph[pieces[first].id];
    if (shift) {
      const Size each = view.shape[axis];
      view.shape[axis] = each * static_cast<int64_t>(last - first + 1);
      std::vector<Size> at = axes_of(view.shape);
      const Size number = quotient(at[axis], each);
      at[axis] = remainder(at[axis], each);
      for (size_t k = 0; k < shift->size(); ++k) {
        view.indices[k] = recombine(substitute(view.indices[k], at) + number * (*shift)[k]);
      }
    }
    joined.push_back({&graph, graph.add(std::move(view))});
  }
  return concat(joined, axis);
}

/// Builds the program again, with a recurrence in the place of an unrolled loop.
class Roller {
 public:
  Roller(const ir::Program& program, UnrolledLoop loop)
      : old_(program.graph),
        loop_(std::move(loop)),
        result_{{}, program.buffers, program.stores},
        copies_(old_.size(), -1),
        reversed_(runs_backward()),
        builder_(std::ssize(loop_.body[0]), reversed_) {}

  std::optional<ir::Program> run(const DeviceProperties& device, Guards& guards) {
    for (Id id = 0; id < old_.size(); ++id) {
      copies_[id] = loop_.follows[id] ? -1 : copy(id);
    }
    if (!build_step()) {
      return std::nullopt;
    }
    const std::vector<bool> needed = needed_after();
    std::vector<const Track*> given;
    for (const Track& track : loop_.body) {
      const auto first = std::ranges::find_if(track, [&](Id id) { return needed[id]; });
      if (first != track.end() && !is_view(track[0])) {
        builder_.give(inside_.at(track), /*of_every_step=*/first + 1 != track.end());
        given.push_back(&track);
      }
    }
    result_.graph.set_origin(origin_of(old_[loop_.body[0][0]]).loosened());
    const std::vector<Value> results = builder_.finish(guards);
    if (!schedule::gains_by_residing(*recurrence_of(result_.graph[results[0].id]), device,
                                     guards)) {
      return std::nullopt;
    }
    for (size_t at = 0; at < given.size(); ++at) {
      replace(*given[at], results[at]);
    }
    for (Id id = 0; id < old_.size(); ++id) {
      copies_[id] = needed[id] && copies_[id] < 0 ? copy(id) : copies_[id];
    }
    for (ir::Store& store : result_.stores) {
      store.value = copies_[store.value];
    }
    return specialize(result_, guards);
  }

 private:
  bool is_view(Id id) const { return old_[id].op == Op::Reindex || old_[id].op == Op::Widen; }

  Track operands_at(const Track& track, size_t at) const {
    Track operands;
    std::ranges::transform(track, std::back_inserter(operands),
                           [&](Id id) { return old_[id].operands[at]; });
    return operands;
  }

  /// Whether the first sequence that the steps read goes from its end to its start.
  bool runs_backward() const {
    constexpr size_t kMostTracks = 1000;
    std::vector<Track> tracks;
    for (const Track& track : loop_.body) {
      tracks.push_back({track[1], track[2]});
    }
    for (size_t next = 0; next < std::min(tracks.size(), kMostTracks); ++next) {
      const Track pair = tracks[next];
      if (pair[0] == pair[1]) {
        continue;
      }
      if (const auto shift = shift_between(old_[pair[0]], old_[pair[1]])) {
        return !std::ranges::all_of(*shift, ir::is_nonnegative);
      }
      for (size_t at = 0; differ_only_in_operands(old_[pair[0]], old_[pair[1]]) &&
                          at < old_[pair[0]].operands.size();
           ++at) {
        if (!loop_.follows[old_[pair[1]].operands[at]]) {
          tracks.push_back(operands_at(pair, at));
        }
      }
    }
    return false;
  }

  Value outside(Id id) { return {&result_.graph, copies_[id]}; }

  void collect_pieces(Id id, int axis, std::vector<Value>& pieces) {
    if (old_[id].op != Op::Concat || old_[id].axis() != axis || !loop_.follows[id] ||
        in_body_.contains(id)) {
      pieces.push_back(outside(id));
      return;
    }
    for (const Id piece : old_[id].operands) {
      collect_pieces(piece, axis, pieces);
    }
  }

  Id copy(Id id) {
    ir::Node node = old_[id];
    if (node.op == Op::Concat && loop_.follows[id]) {
      std::vector<Value> pieces;
      collect_pieces(id, node.axis(), pieces);
      result_.graph.set_origin(origin_of(node));
      return broadcast(join_views(pieces, node.axis()), node.shape).id;
    }
    for (Id& operand : node.operands) {
      operand = copies_[operand];
    }
    return result_.graph.add(std::move(node));
  }

  int64_t time_of(size_t step, const Track& track) const {
    return static_cast<int64_t>(reversed_ ? track.size() - 1 - step : step);
  }

  /// `all` is the stack of the track's values, or its last.
  void replace(const Track& track, Value all) {
    const Shape& shape = old_[track[0]].shape;
    if (all.shape().size() == shape.size()) {
      copies_[track.back()] = all.id;
      return;
    }
    for (size_t step = 0; step < track.size(); ++step) {
      result_.graph.set_origin(origin_of(old_[track[step]]));
      copies_[track[step]] = item_of(all, time_of(step, track), shape).id;
    }
  }

  bool all_alike(const Track& track) const {
    return std::ranges::all_of(
        track, [&](Id id) { return differ_only_in_operands(old_[id], old_[track[0]]); });
  }

  static bool is_fixed(const Track& track) {
    return std::ranges::count(track, track[0]) == std::ssize(track);
  }

  /// The values of a track that needs no step, in the order of time. Matmuls become one.
  Value stack_of(const Track& track) {
    const ir::Node& node = old_[track[0]];
    const int64_t steps = std::ssize(track);
    if (is_matmul(node) && node.shape.size() == 2 && all_alike(track) &&
        std::ranges::all_of(track, [&](Id id) {
          return std::equal(node.operands.begin() + 1, node.operands.end(),
                            old_[id].operands.begin() + 1);
        })) {
      const Value lefts = stack_of(operands_at(track, 0));
      result_.graph.set_origin(origin_of(node));
      const Value all =
          reshaped(matmul(reshaped(lefts, {steps * node.shape[0], lefts.shape()[2]}),
                          outside(node.operands[1]),
                          node.operands.size() > 2 ? outside(node.operands[2]) : Value()),
                   {steps, node.shape[0], node.shape[1]});
      replace(track, all);
      return all;
    }
    result_.graph.set_origin(origin_of(node).loosened());
    std::vector<Value> pieces(track.size());
    for (size_t step = 0; step < track.size(); ++step) {
      pieces[time_of(step, track)] = inserted_axis(outside(track[step]));
    }
    return join_views(pieces, 0);
  }

  static bool suits_step(const ir::Node& node) {
    return node.op != Op::Load && node.op != Op::Gather && node.op != Op::Scatter &&
           !puts(node.op) && !schedule::is_collective(node);
  }

  /// The same node in the step, which fails if one of its operands does.
  std::optional<Value> repeat(const Track& track) {
    ir::Node node = old_[track[0]];
    for (size_t at = 0; at < node.operands.size(); ++at) {
      const auto operand = inside(operands_at(track, at));
      if (!operand) {
        return std::nullopt;
      }
      node.operands[at] = operand->id;
    }
    return Value{&builder_.graph(), builder_.graph().add(std::move(node))};
  }

  std::optional<Value> take(const Track& track) {
    constexpr size_t kMostNodes = 600;
    const ir::Node& node = old_[track[0]];
    if (loop_.follows[track[0]] || inside_.size() > kMostNodes ||
        std::ranges::any_of(track, [&](Id id) {
          return old_[id].shape != node.shape || old_[id].dtype != node.dtype;
        })) {
      return std::nullopt;
    }
    if (node.op == Op::Widen && all_alike(track)) {  // the first state then needs no copy
      return repeat(track);
    }
    for (const Track& next : loop_.body) {
      if (std::equal(track.begin() + 1, track.end(), next.begin())) {
        return carried_.emplace_back(builder_.state(outside(track[0])), &next).first;
      }
    }
    if (std::ranges::any_of(track, [&](Id id) { return loop_.follows[id]; })) {
      return std::nullopt;
    }
    // Work on what is fixed would be done again in each step.
    const bool is_light = node.operands.empty() || is_view(track[0]) || node.op == Op::Narrow ||
                          node.op == Op::Cast || node.shape.empty();
    // So would work that builds on that of the step before, for each step behind it.
    const bool is_new = !repeated_.contains(track[track.size() / 2]);
    if (all_alike(track) && suits_step(node) && (is_light || (is_new && !is_fixed(track)))) {
      repeated_.insert(track.begin(), track.end());
      return repeat(track);
    }
    return is_fixed(track) ? builder_.fixed(outside(track[0])) : builder_.item(stack_of(track));
  }

  std::optional<Value> inside(const Track& track) {
    if (const auto found = inside_.find(track); found != inside_.end()) {
      return found->second;
    }
    const auto value = take(track);
    return value ? std::optional(inside_[track] = *value) : std::nullopt;
  }

  bool build_step() {
    for (const Track& track : loop_.body) {
      const ir::Node& node = old_[track[0]];
      const bool suits = suits_step(node) || reduces(node.op) || is_matmul(node);
      const auto value = suits && all_alike(track) ? repeat(track) : std::nullopt;
      if (!value) {
        return false;
      }
      inside_[track] = *value;
      in_body_.insert(track.begin(), track.end());
    }
    for (const auto& [state, next] : carried_) {
      builder_.carry(state, inside_.at(*next));
    }
    return true;
  }

  /// What the stores need, without looking behind what the recurrence gives.
  std::vector<bool> needed_after() const {
    std::vector<bool> needed(old_.size());
    for (const ir::Store& store : result_.stores) {
      needed[store.value] = true;
    }
    for (Id id = old_.size() - 1; id >= 0; --id) {
      if (needed[id] && (!in_body_.contains(id) || is_view(id))) {
        std::ranges::for_each(old_[id].operands, [&](Id operand) { needed[operand] = true; });
      }
    }
    return needed;
  }

  const ir::Graph& old_;
  UnrolledLoop loop_;
  ir::Program result_;
  std::vector<Id> copies_;
  bool reversed_;
  ir::RecurrenceBuilder builder_;
  std::map<Track, Value> inside_;
  std::set<Id> in_body_;
  std::set<Id> repeated_;  ///< in the step, though they need none
  std::vector<std::pair<Value, const Track*>> carried_;
};

/// Fixes every size of the loop but its batch. False if one of them has changed before.
bool fix_widths(const ir::Graph& graph, const UnrolledLoop& loop, const schedule::History& history,
                Guards& guards) {
  const Size batch = graph[loop.body[0][0]].shape[0];
  std::set<ir::Atom> symbols;
  for (const Track& track : loop.body) {
    for (const Id id : graph[track[0]].operands) {
      for (const Size& extent : graph[id].shape) {
        const Size rest = remainder(extent, batch) == 0 ? quotient(extent, batch) : extent;
        expand(rest).mentions([&](const ir::Atom& atom) {
          if (atom->kind == ir::Atom::Kind::Symbol) {
            symbols.insert(atom);
          }
          return false;
        });
      }
    }
  }
  return std::ranges::all_of(symbols, [&](const ir::Atom& symbol) {
    return history.may_fix(Size(symbol)) && guards.pin(Size(symbol)) > 0;
  });
}

std::optional<ir::Program> roll_one(const ir::Program& program, const DeviceProperties& device,
                                    const schedule::History& history, Guards& guards) {
  const ir::Graph& graph = program.graph;
  for (const Track& matmuls : find_repeated_matmuls(graph)) {
    const ir::Node& weight = graph[graph[matmuls[0]].operands[1]];
    auto loop = schedule::may_reside(guards.hint(product(weight.shape)), weight.dtype, device)
                    ? find_loop(graph, matmuls)
                    : std::nullopt;
    Guards trial = guards;
    if (auto rolled = loop && fix_widths(graph, *loop, history, trial)
                          ? Roller(program, std::move(*loop)).run(device, trial)
                          : std::nullopt) {
      guards = std::move(trial);
      return rolled;
    }
  }
  return std::nullopt;
}

/// The results of a library step as recurrences, or none unless all of those gain.
std::vector<Value> as_recurrences(ir::Graph& graph, const ir::Node& call,
                                  const ir::Rewriting& write, const DeviceProperties& device,
                                  Guards& guards) {
  std::vector<Value> operands;
  for (const Id id : call.operands) {
    operands.push_back({&graph, id});
  }
  Guards trial = guards;
  const Id first = graph.size();
  graph.set_origin(origin_of(call).loosened());
  std::vector<Value> results = write(operands, trial);
  for (Id id = first; id < graph.size(); ++id) {
    const ir::Recurrence* recurrence = recurrence_of(graph[id]);
    if (recurrence != nullptr && graph[id].result() == 0 &&
        !schedule::gains_by_residing(*recurrence, device, trial)) {
      return {};
    }
  }
  guards = std::move(trial);
  return results;
}

}  // namespace

ir::Program roll_recurrences(const ir::Program& program, const DeviceProperties& device,
                             const schedule::History& history, Guards& guards) {
  std::map<std::pair<const ir::Rewriting*, std::vector<Id>>, std::vector<Value>> calls;
  ir::Program rolled = transform(program, [&](ir::Graph& graph, Id /*old*/, ir::Node node) {
    const auto* foreign =
        node.library ? std::get_if<ir::Foreign>(&node.library->routine.kind) : nullptr;
    if (foreign == nullptr || !foreign->as_recurrences) {
      return graph.add(std::move(node));
    }
    const auto [call, is_new] = calls.try_emplace({foreign->as_recurrences.get(), node.operands});
    if (is_new) {
      call->second = as_recurrences(graph, node, *foreign->as_recurrences, device, guards);
    }
    return call->second.empty() ? graph.add(std::move(node))
                                : broadcast(call->second[node.result()], node.shape).id;
  });
  if (!calls.empty()) {
    rolled = specialize(rolled, guards);
  }
  while (auto next = roll_one(rolled, device, history, guards)) {
    rolled = std::move(*next);
  }
  return rolled;
}

}  // namespace jitfuse::transforms
