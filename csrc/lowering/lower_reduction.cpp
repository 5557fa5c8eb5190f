#include "ir/simplify.h"
#include "kernel/teams.h"
#include "lowering/sweeper.h"

namespace jitfuse::kernel {
namespace {

using Span = schedule::Reduction::Span;

class ReductionLowering {
 public:
  ReductionLowering(KernelBuilder& builder, const schedule::Reduction& schedule)
      : builder_(builder),
        kernel_(builder.kernel),
        program_(builder.program),
        schedule_(schedule),
        domain_(schedule::domain_of(program_.graph).value()),
        own_rows_(schedule.own_rows()) {}

  void run() {
    kernel_.resident_blocks = schedule_.resident_blocks;
    Sweeper sweeper(builder_, schedule_, locate_thread(), kernel_.body);
    if (domain_.scans) {
      sweeper.scan();
      return;
    }
    const std::vector<schedule::Pass> passes = plan_passes(program_, domain_, builder_.guards);
    if (schedule_.span == Span::Grid) {
      workspace_ = declare_workspace(kernel_, counter_bytes() * std::ssize(passes) * groups_);
    }
    if (schedule_.span == Span::Cluster) {
      // No block may write into another's shared memory before that one has started.
      kernel_.cluster = static_cast<int>(*schedule_.parts.constant());
      kernel_.together = schedule_.parts;
      kernel_.body.emplace_back(Sync{Sync::With::Cluster});
    }
    Size writer = part_;  // 0 in the block that stores the rows' results
    for (size_t at = 0; at < passes.size(); ++at) {
      const std::vector<Name> totals = sweeper.run(passes[at], at);
      if (const auto last =
              totals.empty() ? std::nullopt
                             : combine(totals, static_cast<int64_t>(at), at + 1 < passes.size())) {
        writer = 1 - *last;
      }
    }
    sweeper.store_rows(writer);
  }

 private:
  /// For each pass and group: the counter of the sync, then those of `grid_reduce`.
  Size counter_bytes() const { return 8 * (schedule_.parts + 8); }

  Seat locate_thread() {
    Block& body = kernel_.body;
    const int slots = schedule_.slots();
    const Size units = quotient(domain_.rows(), own_rows_);
    groups_ = ceil_quotient(units, slots);
    kernel_.blocks = groups_ * schedule_.parts;
    const bool side_by_side = schedule_.side_by_side;
    const Size run = side_by_side ? builder_.unique(groups_, 1) : schedule_.parts;
    const Size major = quotient(builder_.block, run);
    const Size minor = remainder(builder_.block, run);
    group_ = builder_.define("group", side_by_side ? minor : major, 0, body);
    part_ = builder_.define("part", side_by_side ? major : minor, schedule_.parts, body);
    const int inner = schedule_.columns ? slots : schedule_.reducers;
    const Size fast = remainder(builder_.thread, inner);
    const Size slow = quotient(builder_.thread, inner);
    const Size reducer =
        builder_.define("reducer", schedule_.columns ? slow : fast, schedule_.reducers, body);
    const Size unit = slots * group_ + (schedule_.columns ? fast : slow);
    const Size row = builder_.define(
        "row", slots == 1 && units != 1 ? unit : minimum(unit, units - 1), units, body);
    return {row, unit, units, part_, reducer};
  }

  Team team() const {
    return {schedule_.reducers, schedule_.columns ? schedule_.slots() : 1, own_rows_, part_,
            schedule_.parts};
  }

  /// Gives a variable that is 1 in the one block of a team that has the totals, if only one does.
  std::optional<Size> combine(const std::vector<Name>& totals, int64_t number, bool more_follow) {
    Block& body = kernel_.body;
    const Team all = team();
    const int64_t record = record_bytes(kernel_, totals);
    const Name between_warps =
        combine_in_block(kernel_, totals, all, more_follow && schedule_.span != Span::Grid, body);
    if (schedule_.span == Span::Cluster) {
      const Name between_blocks =
          kernel_.allocate_shared("scratch", DType::U8, record * kernel_.cluster, body);
      body.emplace_back(Combine{Combine::Over::Cluster, totals, all, between_blocks});
    }
    if (schedule_.span != Span::Grid) {
      return std::nullopt;
    }
    // Each part has a record for each row of the group, and one more holds the totals.
    const Size per_group = (schedule_.parts + 1) * (record * schedule_.slots() * own_rows_);
    Meeting meeting{workspace_, counter_bytes() * (groups_ * number + group_) + 4,
                    kernel_.workspace_bytes + per_group * group_};
    kernel_.workspace_bytes = kernel_.workspace_bytes + per_group * groups_;
    const Name last = kernel_.declare("last", Kind::Value, kernel_.index_type);
    body.emplace_back(
        Combine{Combine::Over::Grid, totals, all, between_warps, false, meeting, last});
    if (!more_follow) {
      return Size::variable(last, 2);
    }
    kernel_.cooperative = true;
    kernel_.together = schedule_.parts;
    body.emplace_back(If{0, Size::variable(last, 2), {Broadcast{true, totals, all, meeting}}});
    meeting.counter = meeting.counter - 4;
    body.emplace_back(Sync{Sync::With::Grid, schedule_.parts, meeting});
    body.emplace_back(Broadcast{false, totals, all, meeting});
    return std::nullopt;
  }

  KernelBuilder& builder_;
  Kernel& kernel_;
  const ir::Program& program_;
  const schedule::Reduction& schedule_;
  schedule::Domain domain_;
  int own_rows_;

  Size groups_;
  Size group_;
  Size part_;
  Name workspace_ = 0;
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::Reduction& schedule) {
  ReductionLowering(builder, schedule).run();
}

}  // namespace jitfuse::kernel
