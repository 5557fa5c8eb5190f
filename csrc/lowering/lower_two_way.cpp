#include "ir/simplify.h"
#include "kernel/teams.h"
#include "lowering/sweeper.h"

namespace jitfuse::kernel {
namespace {

/// The counter of the grid-wide sync, and padding that aligns the records behind it.
constexpr int kCounterBytes = 128;
/// The columns that a block finishes at a time. Their records cover whole sectors.
constexpr int kFinishedTogether = 16;

class TwoWayLowering {
 public:
  TwoWayLowering(KernelBuilder& builder, const schedule::TwoWay& schedule)
      : builder_(builder),
        kernel_(builder.kernel),
        program_(builder.program),
        schedule_(schedule),
        domain_(schedule::domain_of(program_.graph).value()),
        passes_(plan_passes(program_, domain_, builder.guards)),
        elements_(schedule.unroll * schedule.vector_width) {
    for (const schedule::Pass& pass : passes_) {
      reductions_.insert(reductions_.end(), pass.columns.begin(), pass.columns.end());
    }
  }

  void run() {
    kernel_.blocks = kernel_.together = schedule_.blocks;
    kernel_.resident_blocks = schedule_.resident_blocks;
    kernel_.cooperative = true;
    const Meeting meeting{declare_workspace(kernel_, kCounterBytes), 0, kCounterBytes};
    const std::map<Id, Name> columns = accumulators("column", elements_, kernel_.body);
    cover_rows(columns);

    const std::vector<Name> partials = names_of(columns);
    const Team slots{schedule_.slots(), schedule_.reducers, elements_, 0, builder_.block};
    combine_in_block(kernel_, partials, slots, /*everyone=*/false, kernel_.body);
    kernel_.body.emplace_back(Broadcast{true, partials, slots, meeting});
    kernel_.body.emplace_back(Sync{Sync::With::Grid, schedule_.blocks, meeting});
    finish_columns(meeting);
  }

 private:
  std::map<Id, Name> accumulators(const std::string& stem, int count, Block& block) {
    std::map<Id, Name> all;
    for (const Id id : reductions_) {
      all[id] = builder_.evaluator.accumulators(id, stem, count, block);
    }
    return all;
  }

  static std::vector<Name> names_of(const std::map<Id, Name>& accumulators) {
    std::vector<Name> names;
    for (const auto& [id, name] : accumulators) {
      names.push_back(name);
    }
    return names;
  }

  /// A loop over this block's share of `count` pieces of work, and the piece of each step.
  std::pair<Repeat, Size> take_turns(const Size& count) {
    const Size& blocks = schedule_.blocks;
    const Size rounded_up =
        builder_.define("turns", count + blocks - 1 - builder_.block, 0, kernel_.body);
    const Size steps = builder_.define("steps", quotient(rounded_up, blocks), 0, kernel_.body);
    const Name step = kernel_.declare("step", Kind::Value, kernel_.index_type);
    return {Repeat{step, steps}, blocks * Size::variable(step, 0) + builder_.block};
  }

  void cover_rows(const std::map<Id, Name>& columns) {
    const int reducers = schedule_.reducers;
    const int slots = schedule_.slots();
    Seat seat{.units = domain_.rows()};
    seat.reducer =
        builder_.define("reducer", remainder(builder_.thread, reducers), reducers, kernel_.body);
    const Size slot =
        builder_.define("slot", quotient(builder_.thread, reducers), slots, kernel_.body);
    auto [steps, group] = take_turns(ceil_quotient(seat.units, slots));
    // The row gets no name, so that a later step's can be had by substitution.
    seat.unit = slots * group + slot;
    seat.row = minimum(seat.unit, seat.units - 1);

    Sweeper sweeper(builder_, schedule_, seat, steps.body, columns);
    for (size_t at = 0; at < passes_.size(); ++at) {
      if (const std::vector<Name> totals = sweeper.run(passes_[at], at); !totals.empty()) {
        combine_in_block(kernel_, totals, {reducers}, /*everyone=*/at + 1 < passes_.size(),
                         steps.body, Size::variable(steps.index, 0));
      }
    }
    sweeper.store_rows(0);
    kernel_.body.emplace_back(std::move(steps));
  }

  /// Each block has sent a record for each element of a thread, and within that for each reducer.
  void finish_columns(Meeting meeting) {
    const int reducers = schedule_.reducers;
    const int64_t records = int64_t{elements_} * reducers;
    auto [steps, group] = take_turns(ceil_quotient(Size(records), kFinishedTogether));
    Block& body = steps.body;
    const Size record = builder_.define(
        "record", kFinishedTogether * group + remainder(builder_.thread, kFinishedTogether), 0,
        body);
    const std::map<Id, Name> totals = accumulators("total", 1, body);
    const std::vector<Name> names = names_of(totals);
    const int64_t bytes = record_bytes(kernel_, names);
    kernel_.workspace_bytes = kernel_.workspace_bytes + bytes * records * schedule_.blocks;

    const Team team{kernel_.threads / kFinishedTogether, kFinishedTogether, 1, 0, schedule_.blocks};
    meeting.partials = meeting.partials + bytes * minimum(record, records - 1);
    body.emplace_back(Collect{names, team, meeting, bytes * records});
    combine_in_block(kernel_, names, team, /*everyone=*/false, body,
                     Size::variable(steps.index, 0));

    const Size element = quotient(record, reducers);
    const Size access =
        reducers * quotient(element, schedule_.vector_width) + remainder(record, reducers);
    const Size column = builder_.define(
        "column_index",
        schedule_.vector_width * access + remainder(element, schedule_.vector_width),
        domain_.length(), body);
    If inside{column, domain_.length()};
    store_columns(column, totals, inside.then);
    body.emplace_back(If{builder_.thread, kFinishedTogether, {std::move(inside)}});
    kernel_.body.emplace_back(std::move(steps));
  }

  void store_columns(const Size& column, const std::map<Id, Name>& totals, Block& block) {
    Placement placement = KernelBuilder::place(domain_.shape, {schedule_.reduced}, {column});
    placement.recall = [&](const schedule::Visit& visit) {
      const auto total = totals.find(visit.node);
      return total != totals.end() ? std::optional(Element{total->second, 0}) : std::nullopt;
    };
    Scope scope{&placement, &block};
    for (const int at : column_stores(program_, domain_)) {
      const ir::Store& store = program_.stores[at];
      builder_.evaluator.store(store, visit_of(program_, store, domain_.across()).coordinates,
                               scope);
    }
  }

  KernelBuilder& builder_;
  Kernel& kernel_;
  const ir::Program& program_;
  const schedule::TwoWay& schedule_;
  schedule::Domain domain_;
  std::vector<schedule::Pass> passes_;
  int elements_;                ///< of a row that one thread has
  std::vector<Id> reductions_;  ///< along the columns
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::TwoWay& schedule) {
  TwoWayLowering(builder, schedule).run();
}

}  // namespace jitfuse::kernel
