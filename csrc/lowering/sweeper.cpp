#include "lowering/sweeper.h"

#include "ir/simplify.h"
#include "support/device_properties.h"

namespace jitfuse::kernel {

using schedule::Visit;
using Residence = schedule::Reduction::Residence;

Sweeper::Sweeper(KernelBuilder& builder, const schedule::Reduction& schedule, Seat seat,
                 Block& body, std::map<Id, Name> columns)
    : builder_(builder),
      kernel_(builder.kernel),
      program_(builder.program),
      schedule_(schedule),
      seat_(std::move(seat)),
      body_(body),
      columns_(std::move(columns)),
      domain_(schedule::domain_of(program_.graph).value()),
      own_rows_(schedule.own_rows()),
      stores_once_(has_unrepeatable_store(program_)) {
  const int width = schedule_.vector_width / own_rows_;
  const Size length = domain_.length();
  count_ = quotient(length, width);
  const Size most = count_;
  if (schedule_.ragged && !schedule_.cropped) {
    const Size start = seat_.row * length;
    const Size first = builder_.define("first_vector", ceil_quotient(start, width), 0, body_);
    head_ = width * first - start;
    count_ = builder_.define("vectors", quotient(start + length, width) - first, 0, body_);
  }
  const Size per_step = schedule_.parts * schedule_.unroll * schedule_.reducers;
  if (schedule_.residence != Residence::Registers) {
    steps_ = ceil_quotient(most, per_step);
    step_ = kernel_.declare("step", Kind::Value, kernel_.index_type);
  }
  middle_.unrolled = builder_.loop(For::Over::Unroll, schedule_.unroll);
  middle_.vector = builder_.loop(For::Over::Vector, schedule_.vector_width);
  ends_.unrolled =
      builder_.loop(For::Over::Unroll, std::max(2 * width - 3, 0) / schedule_.reducers + 1);
  ends_.vector = builder_.loop(For::Over::Vector, 1);
}

/// Says where the sweeps of one pass are. The blocks of a team take turns, a step each.
void Sweeper::aim_sweeps(const Size& reducer, bool backward) {
  const int64_t reducers = schedule_.reducers;
  const int width = schedule_.vector_width / own_rows_;
  Size step = step_ ? Size::variable(*step_, 0) : 0;
  step = backward ? steps_ - 1 - step : step;
  const Size start = reducers * (schedule_.unroll * (schedule_.parts * step + seat_.part) +
                                 middle_.unrolled.variable());
  Size access = minimum(start + reducer, count_ - 1);
  middle_.left = start + reducer;
  middle_.right = count_;
  if (schedule_.in_shared_memory()) {
    // Asynchronous copies of one address take turns, so a whole turn moves back to fit the row.
    access = minimum(start, count_ - reducers) + reducer;
    middle_.left = start;
    middle_.right = access + 1;
  }
  middle_.position = head_ + width * access + (schedule_.columns ? 0 : middle_.vector.variable());
  // The tail of a ragged row, and then around to its head.
  ends_.left = reducers * (ends_.unrolled.count * seat_.part + ends_.unrolled.variable()) + reducer;
  ends_.right = domain_.length() - width * count_;
  ends_.position =
      remainder(head_ + width * count_ + minimum(ends_.left, 2 * width - 2), domain_.length());
}

void Sweeper::for_vector(For vector, const Size& position, const Sweep* sweep, Block& block,
                         const std::function<void(Scope&, const Size&)>& body) {
  const Size component = schedule_.columns ? vector.variable() : 0;
  Placement placement = KernelBuilder::place(domain_.shape, {schedule_.kept, schedule_.reduced},
                                             {own_rows_ * seat_.row + component, position});
  placement.recall = [&](const Visit& visit) -> std::optional<Element> {
    if (const auto total = totals_.find(visit.node); total != totals_.end()) {
      return Element{total->second, component};
    }
    if (const auto value = row_values_.find(visit); value != row_values_.end()) {
      return Element{value->second, component};
    }
    if (sweep != nullptr && sweep->kept.contains(visit)) {
      return sweep->kept.at(visit);
    }
    return std::nullopt;
  };
  Scope scope{&placement, &vector.body, nullptr, &vector, &block};
  body(scope, component);
  block.emplace_back(std::move(vector));
}

If Sweeper::for_own_row(If test) const {
  return stores_once_ ? If{seat_.unit, seat_.units, {std::move(test)}} : std::move(test);
}

Name Sweeper::array_for(const Visit& visit, const std::string& stem, int64_t count) {
  const Name array =
      kernel_.declare(stem, Kind::Array, compute_type(program_.graph[visit.node].dtype));
  body_.emplace_back(Allocate{array, count});
  return array;
}

std::optional<Element> Sweeper::place_to_keep(const Visit& visit, const Sweep& sweep) {
  const int64_t count = int64_t{sweep.unrolled.count} * sweep.vector.count;
  if (schedule_.residence == Residence::Registers || &sweep == &ends_) {
    return Element{array_for(visit, "kept", count), sweep.own_element()};
  }
  if (schedule_.residence != Residence::SharedValues) {
    return std::nullopt;
  }
  // Neighbouring threads use neighbouring banks, and each reads only what it has written.
  const Name array = kernel_.allocate_shared("kept", compute_type(program_.graph[visit.node].dtype),
                                             steps_ * count * kernel_.threads, body_);
  const Size element = count * Size::variable(*step_, 0) + sweep.own_element();
  return Element{array, kernel_.threads * element + builder_.thread};
}

void Sweeper::compute_row_values(const std::vector<Visit>& visits) {
  std::map<Visit, Name> arrays;
  for (const Visit& visit : visits) {
    arrays[visit] = array_for(visit, "of_row", own_rows_);
  }
  for_vector(builder_.loop(For::Over::Vector, own_rows_), 0, nullptr, body_,
             [&](Scope& scope, const Size& component) {
               for (const Visit& visit : visits) {
                 const Operand value = builder_.evaluator.evaluate(visit, scope);
                 scope.block->emplace_back(Store{arrays.at(visit), component, value});
               }
             });
  row_values_.merge(arrays);
}

void Sweeper::sweep(Sweep& sweep, const schedule::Pass& pass, const std::vector<Name>& accumulators,
                    Block& block) {
  std::map<Visit, Element> handed_on;
  for (const Visit& visit : pass.handed_on) {
    if (const auto place = place_to_keep(visit, sweep)) {
      handed_on[visit] = *place;
    }
  }
  For unrolled = sweep.unrolled;
  for_vector(
      sweep.vector, sweep.position, &sweep, unrolled.body,
      [&](Scope& scope, const Size& component) {
        // It counts if `left < right`, where a repeat could change the result.
        const auto add = [&](Id id, Name accumulator, const Size& index, const Size& left,
                             const Size& right) {
          const ir::Node& reduction = program_.graph[id];
          const Operand value =
              builder_.evaluator.evaluate({reduction.operands[0], axes_of(domain_.shape)}, scope);
          const bool repeats_count = reduction.op != Op::Amax && reduction.op != Op::Amin;
          scope.block->emplace_back(repeats_count
                                        ? Accumulate{accumulator, index, value, left, right}
                                        : Accumulate{accumulator, index, value});
        };
        for (size_t at = 0; at < accumulators.size(); ++at) {
          add(pass.reductions[at], accumulators[at], component, sweep.left, sweep.right);
        }
        for (const Id id : pass.columns) {
          const bool repeats = schedule_.slots() > 1;
          add(id, columns_.at(id), sweep.own_element(), repeats ? seat_.unit : 0,
              repeats ? seat_.units : 1);
        }
        for (const int at : pass.stores) {
          const ir::Store& store = program_.stores[at];
          builder_.evaluator.store(store, visit_of(program_, store, domain_).coordinates, scope);
        }
        for (const auto& [visit, place] : handed_on) {
          const Operand value = builder_.evaluator.evaluate(visit, scope);
          scope.block->emplace_back(Store{place.array, place.index, value});
        }
      });
  if (stores_once_ && !pass.stores.empty()) {
    unrolled.body = {for_own_row({sweep.left, sweep.right, std::move(unrolled.body)})};
  }
  block.emplace_back(std::move(unrolled));
  sweep.kept.merge(handed_on);
}

/// Sums go through accumulators of their own in each step, which keeps their rounding errors small.
/// A deviation then takes fewer instructions and no branches. But unless the compiler knows how
/// many registers it may use, it then has fewer loads in flight.
void Sweeper::sweep_in_steps(const schedule::Pass& pass, const std::vector<Name>& totals) {
  using Intake = Declaration::Intake;
  constexpr int kWorthAMerge = 4;  // values
  Repeat steps{*step_, steps_};
  std::vector<Name> partials = totals;
  For merge = builder_.loop(For::Over::Vector, own_rows_);
  for (size_t at = 0; at < totals.size(); ++at) {
    const Op op = kernel_[totals[at]].reduction;
    const bool deviates = op == Op::Deviation && schedule_.resident_blocks > 0 &&
                          schedule_.unroll * schedule_.vector_width / own_rows_ >= kWorthAMerge;
    if ((op == Op::Sum || op == Op::SumExp || deviates) && is_floating(kernel_[totals[at]].dtype)) {
      partials[at] =
          builder_.evaluator.accumulators(pass.reductions[at], "partial", own_rows_, steps.body);
      merge.body.emplace_back(Accumulate{totals[at], merge.variable(), partials[at]});
      kernel_.declarations[partials[at]].intake = deviates ? Intake::Step : Intake::Usual;
      if (op == Op::Sum && schedule_.span != schedule::Reduction::Span::Block) {
        kernel_.declarations[totals[at]].intake = Intake::Long;
      }
    }
  }
  sweep(middle_, pass, partials, steps.body);
  steps.body.emplace_back(std::move(merge));
  body_.emplace_back(std::move(steps));
}

std::vector<Name> Sweeper::run(const schedule::Pass& pass, size_t number) {
  constexpr int kLongUnroll = 8;
  Size reducer = seat_.reducer;
  if (schedule_.residence == Residence::Registers && number > 0 &&
      schedule_.unroll >= kLongUnroll) {
    // Otherwise the first pass's indices, one for each access, stay in registers until here.
    const Name zero = kernel_.declare("zero", Kind::Value, kernel_.index_type);
    body_.emplace_back(OpaqueZero{zero});
    reducer = reducer + Size::variable(zero, 0);
  }
  // Every other pass from memory goes backward, to begin with what the cache still holds.
  aim_sweeps(reducer, schedule_.residence == Residence::Nowhere && number % 2 == 1);
  compute_row_values(pass.row_values);
  std::vector<Name> totals;
  for (const Id id : pass.reductions) {
    totals.push_back(builder_.evaluator.accumulators(id, "total", own_rows_, body_));
  }
  if (schedule_.ragged) {
    sweep(ends_, pass, totals, body_);
  }
  if (step_) {
    sweep_in_steps(pass, totals);
  } else {
    sweep(middle_, pass, totals, body_);
  }
  for (size_t at = 0; at < totals.size(); ++at) {
    totals_[pass.reductions[at]] = totals[at];
  }
  return totals;
}

void Sweeper::store_rows(const Size& writer) {
  const std::set<int> of_columns = column_stores(program_, domain_);
  If first{seat_.reducer + writer, 1};
  bool any = false;
  for_vector(builder_.loop(For::Over::Vector, own_rows_), 0, nullptr, first.then,
             [&](Scope& scope, const Size& /*component*/) {
               for (int at = 0; at < std::ssize(program_.stores); ++at) {
                 if (of_columns.contains(at)) {
                   continue;
                 }
                 const Visit visit = visit_of(program_, program_.stores[at], domain_);
                 if (!domain_.varies(visit.coordinates)) {
                   builder_.evaluator.store(program_.stores[at], visit.coordinates, scope);
                   any = true;
                 }
               }
             });
  if (any) {
    body_.emplace_back(for_own_row(std::move(first)));
  }
}

/// Each step computes its addends, turns them into running sums, and stores what uses those.
/// Past the end of a row the sums are wrong, so there nothing is stored.
void Sweeper::scan() {
  Id id = 0;
  while (program_.graph[id].op != Op::CumSum) {
    ++id;
  }
  const Visit sums{id, axes_of(domain_.shape)};
  aim_sweeps(seat_.reducer, /*backward=*/false);
  const Name carry = builder_.evaluator.accumulators(id, "carry", 1, body_);
  const Name values = array_for(sums, "running", schedule_.vector_width);
  const Name between_warps =
      kernel_.allocate_shared("scratch", DType::U8, int64_t{8} * schedule_.threads / kWarp, body_);
  Repeat steps{*step_, steps_};
  for_vector(middle_.vector, middle_.position, nullptr, steps.body,
             [&](Scope& scope, const Size& /*component*/) {
               const Operand value = builder_.evaluator.evaluate(
                   {program_.graph[id].operands[0], sums.coordinates}, scope);
               scope.block->emplace_back(Store{values, middle_.own_element(), value});
             });
  steps.body.emplace_back(
      Scan{values, carry, {schedule_.reducers, 1, schedule_.vector_width}, between_warps});
  middle_.kept[sums] = {values, middle_.own_element()};
  If inside{middle_.left, middle_.right};
  for_vector(middle_.vector, middle_.position, &middle_, inside.then,
             [&](Scope& scope, const Size& /*component*/) {
               for (const ir::Store& store : program_.stores) {
                 builder_.evaluator.store(store, visit_of(program_, store, domain_).coordinates,
                                          scope);
               }
             });
  steps.body.emplace_back(for_own_row(std::move(inside)));
  body_.emplace_back(std::move(steps));
}

}  // namespace jitfuse::kernel
