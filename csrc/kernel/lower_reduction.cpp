#include "ir/simplify.h"
#include "kernel/lowering.h"
#include "schedule/passes.h"
#include "support/device.h"

namespace jitfuse::kernel {
namespace {

using ir::Op;
using ir::Size;
using schedule::Visit;
using Kind = Declaration::Kind;
using Residence = schedule::Reduction::Residence;
using Span = schedule::Reduction::Span;

constexpr int kManyTiles = 8;

/// The size of an accumulator in a record, as `record_bytes` in collectives.cuh has it.
int64_t state_bytes(const Declaration& accumulator) {
  return (int64_t{bytes(accumulator.dtype)} * (accumulator.reduction == Op::Deviation ? 4 : 1) +
          7) /
         8 * 8;
}

/// Some of a thread's elements of a row: the loops over them, and where they are.
struct Sweep {
  For tiles;
  For lanes;
  Size position;
  Size left;  ///< an element counts if `left < right`, and is a repeat of another otherwise
  Size right;
  std::map<Visit, Name> kept;  ///< arrays with what earlier passes have handed on
};

class ReductionLowering {
 public:
  ReductionLowering(Draft& draft, const schedule::Reduction& schedule)
      : draft_(draft),
        kernel_(draft.kernel),
        program_(draft.program),
        schedule_(schedule),
        domain_(schedule::domain_of(program_.graph).value()),
        row_lanes_(schedule.columns ? schedule.lanes : 1),
        stores_once_(has_unrepeatable_store(program_)) {}

  void run() {
    locate_thread();
    if (domain_.scans) {
      scan();
      return;
    }
    const std::vector<schedule::Pass> passes = plan_passes(program_, domain_, draft_.guards);
    if (schedule_.span == Span::Grid) {
      workspace_ = kernel_.declare("workspace", Kind::Workspace, ir::DType::U8);
      kernel_.parameters.push_back({workspace_});
      kernel_.workspace_bytes = kernel_.counter_bytes =
          counter_bytes() * std::ssize(passes) * groups_;
    }
    if (schedule_.span == Span::Cluster) {
      // No block may write into another's shared memory before that one has started.
      kernel_.cluster = static_cast<int>(*schedule_.parts.constant());
      kernel_.together = schedule_.parts;
      kernel_.body.emplace_back(Sync{Sync::With::Cluster});
    }
    Size writer = part_;  // 0 in the block that stores the rows' results
    for (size_t at = 0; at < passes.size(); ++at) {
      if (const auto last = run_pass(passes[at], at, at + 1 < passes.size())) {
        writer = 1 - *last;
      }
    }
    store_rows(writer);
  }

 private:
  /// For each pass and group: the counter of the sync, then those of `grid_reduce`.
  Size counter_bytes() const { return 8 * (schedule_.parts + 8); }

  void locate_thread() {
    Block& body = kernel_.body;
    const int slots = schedule_.slots();
    units_ = quotient(domain_.rows(), row_lanes_);
    groups_ = ceil_quotient(units_, slots);
    kernel_.blocks = groups_ * schedule_.parts;
    group_ = draft_.define("group", quotient(draft_.block, schedule_.parts), 0, body);
    part_ = draft_.define("part", remainder(draft_.block, schedule_.parts), schedule_.parts, body);
    const int inner = schedule_.columns ? slots : schedule_.reducers;
    const Size fast = remainder(draft_.thread, inner);
    const Size slow = quotient(draft_.thread, inner);
    reducer_ = draft_.define("reducer", schedule_.columns ? slow : fast, schedule_.reducers, body);
    unit_ = slots * group_ + (schedule_.columns ? fast : slow);
    row_ = draft_.define("row", slots == 1 && units_ != 1 ? unit_ : minimum(unit_, units_ - 1),
                         units_, body);

    const int lanes = schedule_.lanes / row_lanes_;
    const Size length = domain_.length();
    count_ = quotient(length, lanes);
    Size most = count_;
    if (schedule_.ragged) {
      const Size start = row_ * length;
      const Size first = draft_.define("first_vector", ceil_quotient(start, lanes), 0, body);
      head_ = lanes * first - start;
      count_ = draft_.define("vectors", quotient(start + length, lanes) - first, 0, body);
    }
    const Size per_step = schedule_.parts * schedule_.tiles * schedule_.reducers;
    if (schedule_.residence != Residence::Registers) {
      steps_ = ceil_quotient(most, per_step);
      step_ = kernel_.declare("step", Kind::Value, kernel_.index_type);
    }
    middle_.tiles = draft_.loop(For::Over::Tiles, schedule_.tiles);
    middle_.lanes = draft_.loop(For::Over::Lanes, schedule_.lanes);
    ends_.tiles =
        draft_.loop(For::Over::Tiles, std::max(2 * lanes - 3, 0) / schedule_.reducers + 1);
    ends_.lanes = draft_.loop(For::Over::Lanes, 1);
  }

  /// Says where the sweeps of one pass are. The blocks of a team take turns, a step each.
  void aim_sweeps(const Size& reducer, bool backward) {
    const int64_t reducers = schedule_.reducers;
    const int lanes = schedule_.lanes / row_lanes_;
    Size step = step_ ? Size::variable(*step_, 0) : 0;
    step = backward ? steps_ - 1 - step : step;
    middle_.left =
        reducers * (schedule_.tiles * (schedule_.parts * step + part_) + middle_.tiles.variable()) +
        reducer;
    middle_.right = count_;
    middle_.position = head_ + lanes * minimum(middle_.left, count_ - 1) +
                       (schedule_.columns ? 0 : middle_.lanes.variable());
    // The tail of a ragged row, and then around to its head.
    ends_.left = reducers * (ends_.tiles.count * part_ + ends_.tiles.variable()) + reducer;
    ends_.right = domain_.length() - lanes * count_;
    ends_.position =
        remainder(head_ + lanes * count_ + minimum(ends_.left, 2 * lanes - 2), domain_.length());
  }

  /// Emits `body` inside a loop over `lanes`, for the element at `position` of this thread's rows.
  template <class Body>
  void for_lanes(For lanes, const Size& position, const Sweep* sweep, Block& block,
                 const Body& body) {
    const Size lane = schedule_.columns ? lanes.variable() : 0;
    Placement placement = Draft::place(domain_.shape, {schedule_.kept, schedule_.reduced},
                                       {row_lanes_ * row_ + lane, position});
    placement.recall = [&](const Visit& visit) -> std::optional<Element> {
      if (const auto total = totals_.find(visit.node); total != totals_.end()) {
        return Element{total->second, lane};
      }
      if (const auto value = row_values_.find(visit); value != row_values_.end()) {
        return Element{value->second, lane};
      }
      if (sweep != nullptr && sweep->kept.contains(visit)) {
        return Element{sweep->kept.at(visit), own_element(*sweep)};
      }
      return std::nullopt;
    };
    Scope scope{&placement, &lanes.body, nullptr, &lanes, &block};
    body(scope, lane);
    block.emplace_back(std::move(lanes));
  }

  /// `test`, which with `stores_once_` also leaves out the threads that repeat a row.
  If for_own_row(If test) const {
    return stores_once_ ? If{unit_, units_, {std::move(test)}} : std::move(test);
  }

  static Size own_element(const Sweep& sweep) {
    return sweep.lanes.count * sweep.tiles.variable() + sweep.lanes.variable();
  }

  Name array_for(const Visit& visit, const std::string& stem, int64_t count) {
    const Name array =
        kernel_.declare(stem, Kind::Array, compute_type(program_.graph[visit.node].dtype));
    kernel_.body.emplace_back(Allocate{array, count});
    return array;
  }

  void compute_row_values(const std::vector<Visit>& visits) {
    std::map<Visit, Name> arrays;
    for (const Visit& visit : visits) {
      arrays[visit] = array_for(visit, "of_row", row_lanes_);
    }
    for_lanes(draft_.loop(For::Over::Lanes, row_lanes_), 0, nullptr, kernel_.body,
              [&](Scope& scope, const Size& lane) {
                for (const Visit& visit : visits) {
                  const Operand value = draft_.evaluator.evaluate(visit, scope);
                  scope.block->emplace_back(Store{arrays.at(visit), lane, value});
                }
              });
    row_values_.merge(arrays);
  }

  void sweep(Sweep& sweep, const schedule::Pass& pass, const std::vector<Name>& accumulators,
             Block& block) {
    std::map<Visit, Name> handed_on;
    if (schedule_.residence == Residence::Registers || &sweep == &ends_) {
      for (const Visit& visit : pass.handed_on) {
        handed_on[visit] = array_for(visit, "kept", int64_t{sweep.tiles.count} * sweep.lanes.count);
      }
    }
    For tiles = sweep.tiles;
    for_lanes(sweep.lanes, sweep.position, &sweep, tiles.body, [&](Scope& scope, const Size& lane) {
      for (size_t at = 0; at < accumulators.size(); ++at) {
        const ir::Node& reduction = program_.graph[pass.reductions[at]];
        const Operand value =
            draft_.evaluator.evaluate({reduction.operands[0], axes_of(domain_.shape)}, scope);
        const bool repeats_count = reduction.op != Op::Amax && reduction.op != Op::Amin;
        scope.block->emplace_back(
            repeats_count ? Accumulate{accumulators[at], lane, value, sweep.left, sweep.right}
                          : Accumulate{accumulators[at], lane, value});
      }
      for (const int at : pass.stores) {
        const ir::Store& store = program_.stores[at];
        draft_.evaluator.store(store, visit_of(program_, store, domain_).coordinates, scope);
      }
      for (const auto& [visit, array] : handed_on) {
        const Operand value = draft_.evaluator.evaluate(visit, scope);
        scope.block->emplace_back(Store{array, own_element(sweep), value});
      }
    });
    if (stores_once_ && !pass.stores.empty()) {
      tiles.body = {for_own_row({sweep.left, sweep.right, std::move(tiles.body)})};
    }
    block.emplace_back(std::move(tiles));
    sweep.kept.merge(handed_on);
  }

  /// Sums go through accumulators of their own in each step, which keeps their rounding errors
  /// small.
  void sweep_in_steps(const schedule::Pass& pass, const std::vector<Name>& totals) {
    Repeat steps{*step_, steps_};
    std::vector<Name> partials = totals;
    For merge = draft_.loop(For::Over::Lanes, row_lanes_);
    for (size_t at = 0; at < totals.size(); ++at) {
      if (kernel_[totals[at]].reduction == Op::Sum && is_floating(kernel_[totals[at]].dtype)) {
        partials[at] =
            draft_.evaluator.accumulators(pass.reductions[at], "partial", row_lanes_, steps.body);
        merge.body.emplace_back(Accumulate{totals[at], merge.variable(), partials[at]});
        kernel_.declarations[totals[at]].in_double = schedule_.span == Span::Grid;
      }
    }
    sweep(middle_, pass, partials, steps.body);
    steps.body.emplace_back(std::move(merge));
    kernel_.body.emplace_back(std::move(steps));
  }

  /// Gives a variable that is 1 in the one block of a team that has the totals, if only one does.
  std::optional<Size> run_pass(const schedule::Pass& pass, size_t number, bool more_follow) {
    Size reducer = reducer_;
    if (schedule_.residence == Residence::Registers && number > 0 &&
        schedule_.tiles >= kManyTiles) {
      // Otherwise the first pass's indices, one for each tile, stay in registers until here.
      const Name zero = kernel_.declare("zero", Kind::Value, kernel_.index_type);
      kernel_.body.emplace_back(OpaqueZero{zero});
      reducer = reducer + Size::variable(zero, 0);
    }
    // Every other pass from memory goes backward, to begin with what the cache still holds.
    aim_sweeps(reducer, schedule_.residence == Residence::Nowhere && number % 2 == 1);
    compute_row_values(pass.row_values);
    std::vector<Name> totals;
    for (const ir::Id id : pass.reductions) {
      totals.push_back(draft_.evaluator.accumulators(id, "total", row_lanes_, kernel_.body));
    }
    if (schedule_.ragged) {
      sweep(ends_, pass, totals, kernel_.body);
    }
    if (step_) {
      sweep_in_steps(pass, totals);
    } else {
      sweep(middle_, pass, totals, kernel_.body);
    }
    for (size_t at = 0; at < totals.size(); ++at) {
      totals_[pass.reductions[at]] = totals[at];
    }
    return totals.empty() ? std::nullopt
                          : combine(totals, static_cast<int64_t>(number), more_follow);
  }

  Team team() const {
    return {schedule_.reducers, schedule_.columns ? schedule_.slots() : 1, row_lanes_, part_,
            schedule_.parts};
  }

  Name scratch(int64_t bytes) {
    return kernel_.allocate_shared("scratch", ir::DType::U8, bytes, kernel_.body);
  }

  std::optional<Size> combine(const std::vector<Name>& totals, int64_t number, bool more_follow) {
    Block& body = kernel_.body;
    const Team all = team();
    int64_t record = 0;
    for (const Name total : totals) {
      record += state_bytes(kernel_[total]);
    }
    const int64_t warps_records = all.reducers * all.stride > kWarp && all.reducers > 1
                                      ? schedule_.threads / std::max(all.stride, kWarp) * all.stride
                                      : 0;
    const Name between_warps = scratch(record * warps_records);
    if (all.reducers > 1) {
      body.emplace_back(Combine{Combine::Over::Block, totals, all, between_warps,
                                more_follow && schedule_.span != Span::Grid});
    }
    if (schedule_.span == Span::Cluster) {
      const Name between_blocks = scratch(record * kernel_.cluster);
      body.emplace_back(Combine{Combine::Over::Cluster, totals, all, between_blocks});
    }
    if (schedule_.span != Span::Grid) {
      return std::nullopt;
    }
    // Each part has a record for each row of the group, and one more holds the totals.
    const Size per_group = (schedule_.parts + 1) * (record * schedule_.slots() * row_lanes_);
    Meeting meeting{workspace_, counter_bytes() * (groups_ * number + group_) + 4,
                    kernel_.workspace_bytes + per_group * group_};
    kernel_.workspace_bytes = kernel_.workspace_bytes + per_group * groups_;
    const Name last = kernel_.declare("last", Kind::Value, kernel_.index_type);
    body.emplace_back(
        Combine{Combine::Over::Grid, totals, all, between_warps, false, meeting, last});
    if (!more_follow) {
      return Size::variable(last, 2);
    }
    kernel_.resident_blocks = schedule::kResidentBlocks;
    kernel_.together = schedule_.parts;
    body.emplace_back(If{0, Size::variable(last, 2), {Broadcast{true, totals, all, meeting}}});
    meeting.counter = meeting.counter - 4;
    body.emplace_back(Sync{Sync::With::Grid, schedule_.parts, meeting});
    body.emplace_back(Broadcast{false, totals, all, meeting});
    return std::nullopt;
  }

  void store_rows(const Size& writer) {
    If first{reducer_ + writer, 1};
    bool any = false;
    for_lanes(draft_.loop(For::Over::Lanes, row_lanes_), 0, nullptr, first.then,
              [&](Scope& scope, const Size& /*lane*/) {
                for (const ir::Store& store : program_.stores) {
                  if (const Visit visit = visit_of(program_, store, domain_);
                      !domain_.varies(visit.coordinates)) {
                    draft_.evaluator.store(store, visit.coordinates, scope);
                    any = true;
                  }
                }
              });
    if (any) {
      kernel_.body.emplace_back(for_own_row(std::move(first)));
    }
  }

  /// Each step computes its addends, turns them into running sums, and stores what uses those.
  /// Past the end of a row the sums are wrong, so there nothing is stored.
  void scan() {
    ir::Id id = 0;
    while (program_.graph[id].op != Op::CumSum) {
      ++id;
    }
    const Visit sums{id, axes_of(domain_.shape)};
    aim_sweeps(reducer_, /*backward=*/false);
    const Name carry = draft_.evaluator.accumulators(id, "carry", 1, kernel_.body);
    const Name values = array_for(sums, "running", schedule_.lanes);
    const Name between_warps = scratch(int64_t{8} * schedule_.threads / kWarp);
    Repeat steps{*step_, steps_};
    for_lanes(middle_.lanes, middle_.position, nullptr, steps.body,
              [&](Scope& scope, const Size& /*lane*/) {
                const Operand value = draft_.evaluator.evaluate(
                    {program_.graph[id].operands[0], sums.coordinates}, scope);
                scope.block->emplace_back(Store{values, own_element(middle_), value});
              });
    steps.body.emplace_back(
        Scan{values, carry, {schedule_.reducers, 1, schedule_.lanes}, between_warps});
    middle_.kept[sums] = values;
    If inside{middle_.left, middle_.right};
    for_lanes(middle_.lanes, middle_.position, &middle_, inside.then,
              [&](Scope& scope, const Size& /*lane*/) {
                for (const ir::Store& store : program_.stores) {
                  draft_.evaluator.store(store, visit_of(program_, store, domain_).coordinates,
                                         scope);
                }
              });
    steps.body.emplace_back(for_own_row(std::move(inside)));
    kernel_.body.emplace_back(std::move(steps));
  }

  Draft& draft_;
  Kernel& kernel_;
  const ir::Program& program_;
  const schedule::Reduction& schedule_;
  schedule::Domain domain_;
  int row_lanes_;     ///< how many rows a thread has
  bool stores_once_;  ///< threads that repeat a row or a position must not store it

  Size groups_;
  Size group_;
  Size part_;
  Size reducer_;
  Size row_;
  Size unit_;  ///< the row before it is clamped
  Size units_;
  Size head_;   ///< the elements of a ragged row before its first wide access
  Size count_;  ///< the accesses of the row's middle
  Size steps_;
  std::optional<Name> step_;
  Sweep middle_;
  Sweep ends_;
  Name workspace_ = 0;
  std::map<ir::Id, Name> totals_;
  std::map<Visit, Name> row_values_;
};

}  // namespace

void lower(Draft& draft, const schedule::Reduction& schedule) {
  ReductionLowering(draft, schedule).run();
}

}  // namespace jitfuse::kernel
