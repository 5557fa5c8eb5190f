#include <algorithm>

#include "ir/simplify.h"
#include "kernel/teams.h"
#include "lowering/lowering.h"
#include "schedule/rounding.h"
#include "schedule/survey.h"

namespace jitfuse::kernel {
namespace {

using schedule::Resident;
using schedule::Visit;

class RecurrenceLowering {
 public:
  RecurrenceLowering(KernelBuilder& builder, const schedule::Recurrence& schedule)
      : builder_(builder),
        kernel_(builder.kernel),
        evaluator_(builder.evaluator),
        program_(builder.program),
        graph_(builder.program.graph),
        schedule_(schedule),
        cluster_(schedule.matrices[0].blocks),
        rows_(schedule.matrices[0].rows) {}

  void run() {
    Block& body = kernel_.body;
    kernel_.cluster = cluster_;
    kernel_.together = cluster_;
    kernel_.resident_blocks = schedule_.resident_blocks;
    kernel_.blocks = cluster_ * ceil_quotient(batch_, rows_);
    rank_ = builder_.define("rank", remainder(builder_.block, cluster_), cluster_, body);
    // Blocks without a row of their own go along with another's, and store nothing.
    wanted_row_ = rows_ * quotient(builder_.block, cluster_) + rank_;
    row_ = builder_.define("row", minimum(wanted_row_, batch_ - 1), batch_, body);
    Repeat steps{kernel_.declare("step", Kind::Value, kernel_.index_type), schedule_.steps};
    step_ = Size::variable(steps.index, 0);

    const std::vector<Id> ids = schedule::matmuls_of(graph_);
    for (size_t at = 0; at < ids.size(); ++at) {
      products_.emplace(ids[at], bring_in(ids[at], schedule_.matrices[at]));
    }
    for (int at = 0; at < schedule_.states; ++at) {
      const ir::Store& first = program_.stores[at];
      const int64_t width = width_of(program_.stores[schedule_.states + at].value);
      states_[first.buffer] = {
          width, evaluator_.array_for(first.value, "state", elements_of_thread(width), body)};
    }
    take_step(steps.body);

    Scope scope{&placement_, &body};
    set_states(0, 0, scope);
    body.emplace_back(Sync{cluster_ > 1 ? Sync::With::Cluster : Sync::With::Block});
    body.emplace_back(std::move(steps));
  }

 private:
  struct State {
    int64_t width = 0;
    Name own = 0;  ///< the thread's elements
    /// The whole row, for odd and for even steps, if a thread needs another's element.
    std::optional<Name> shared;
  };

  /// Given the place in the row, and which of the thread's elements is there.
  using Work = std::function<void(const Visit&, const Size&, int)>;

  int64_t width_of(Id id) const {
    return quotient(product(graph_[id].shape), batch_).constant().value();
  }
  int elements_of_thread(int64_t width) const {
    return static_cast<int>(schedule::divide_up(width, kernel_.threads));
  }
  Size place_of(int element) const { return builder_.thread + int64_t{element} * kernel_.threads; }
  Size clamped(int element, int64_t width) const { return minimum(place_of(element), width - 1); }

  void for_own_elements(Id id, const Work& work) {
    const int64_t width = width_of(id);
    const Shape& shape = graph_[id].shape;
    for (int at = 0; at < elements_of_thread(width); ++at) {
      const Size flat = row_ * width + clamped(at, width);
      work({id, unravel(flat, shape, ir::natural_order(shape.size()))}, place_of(at), at);
    }
  }

  Name zeros(const std::string& stem, DType dtype, int count) {
    const Name array = kernel_.allocate_shared(stem, dtype, count, kernel_.body);
    for (int at = 0; at < elements_of_thread(count); ++at) {
      kernel_.body.emplace_back(
          If{place_of(at), count, {Store{array, place_of(at), Literal{0.0, dtype}}}});
    }
    return array;
  }

  /// Loads the thread's chunks from `first` to `last` of the `weight`, with zeros past its edges.
  void load_chunks(Id weight, const Resident& matrix, int first, int last,
                   const std::function<Element(const Size&, const Size&)>& home) {
    constexpr int kSide = Resident::kSide;
    const Shape& shape = graph_[weight].shape;
    const auto loads = schedule::loads_of(graph_, weight, builder_.guards);
    const std::vector<int> order = schedule::memory_order(shape, loads);
    const int along = order.empty() ? 1 : order.back();
    const int width = shape[along].constant_term() % kSide == 0 ? kSide : 1;
    For unrolled = builder_.loop(For::Over::Unroll, (last - first) * kSide * kSide / width);
    For vector = builder_.loop(For::Over::Vector, width);
    const Size number = width * unrolled.variable();
    std::array within{remainder(quotient(number, kSide), kSide), remainder(number, kSide)};
    std::swap(within[along], within[1]);
    const Size chunk = quotient(number, int64_t{kSide} * kSide);
    const Size split = quotient(builder_.thread, matrix.groups);
    const Size group = matrix.groups * rank_ + remainder(builder_.thread, matrix.groups);
    const std::vector start{kSide * (matrix.splits * (first + chunk) + split) + within[0],
                            kSide * group + within[1]};
    std::vector<Size> at = start;
    at[along] = at[along] + vector.variable();
    within[along] = within[along] + vector.variable();
    const Element place = home(kSide * chunk + within[0], within[1]);

    For cleared = vector;
    cleared.body.emplace_back(
        Store{place.array, place.index, Literal{0.0, compute_type(graph_[weight].dtype)}});
    Block loading;
    Scope scope{&placement_, &vector.body, nullptr, &vector, &loading};
    const Operand value = evaluator_.evaluate({weight, at}, scope);
    vector.body.emplace_back(Store{place.array, place.index, value});
    loading.emplace_back(std::move(vector));
    for (size_t axis = 0; axis < 2; ++axis) {
      if (!is_nonnegative(shape[axis] - 1 - start[axis])) {
        loading = {If{start[axis], shape[axis], std::move(loading), {cleared}}};
      }
    }
    unrolled.body = std::move(loading);
    if (first < last) {
      kernel_.body.emplace_back(std::move(unrolled));
    }
  }

  MultiplyResident bring_in(Id id, const Resident& matrix) {
    constexpr int kSide = Resident::kSide;
    Block& body = kernel_.body;
    const Id weight = graph_[id].operands[1];
    const DType dtype = graph_[id].dtype;
    const MultiplyResident all{
        .matrix = matrix,
        .product = zeros("product", dtype, cluster_ * matrix.columns()),
        .row = zeros("left", dtype, matrix.k()),
        .kept = evaluator_.array_for(id, "kept", std::max(matrix.kept, 1) * kSide * kSide, body),
        .staged = kernel_.allocate_shared(
            "staged", graph_[weight].dtype,
            int64_t{matrix.chunks - matrix.kept} * kSide * kSide * kernel_.threads, body),
        .scratch = kernel_.allocate_shared("scratch", dtype, matrix.scratch(), body),
        .barriers = kernel_.allocate_shared("barriers", DType::U64, 2, body),
        .step = step_};
    if (cluster_ > 1) {
      body.emplace_back(
          If{builder_.thread, 2, {Boxes{Boxes::Do::Expect, all.barriers, builder_.thread, 1}}});
    }
    load_chunks(weight, matrix, 0, matrix.kept, [&](const Size& line, const Size& column) {
      return Element{all.kept, kSide * line + column};
    });
    load_chunks(
        weight, matrix, matrix.kept, matrix.chunks, [&](const Size& line, const Size& column) {
          return Element{all.staged, kSide * (kernel_.threads * line + builder_.thread) + column};
        });
    return all;
  }

  std::optional<Element> recall(const Visit& visit) {
    const ir::Node& node = graph_[visit.node];
    if (node.op == Op::Matmul) {
      return Element{products_.at(visit.node).product, visit.coordinates[1]};
    }
    if (reduces(node.op)) {
      return Element{totals_.at(visit.node), 0};
    }
    if (node.op != Op::Load || !states_.contains(node.buffer())) {
      return std::nullopt;
    }
    State& state = states_[node.buffer()];
    const Size place = substitute(node.indices[0], visit.coordinates) - row_ * state.width;
    for (int at = 0; at < elements_of_thread(state.width); ++at) {
      if (place == clamped(at, state.width)) {
        return Element{state.own, at};
      }
    }
    if (!state.shared) {
      state.shared =
          kernel_.allocate_shared("state", kernel_[state.own].dtype, 2 * state.width, kernel_.body);
    }
    return Element{*state.shared, state.width * remainder(step_, 2) + place};
  }

  /// Makes the stores from number `first` on the states that `step` begins with.
  void set_states(int first, const Size& step, Scope& scope) {
    const auto stores = std::span(program_.stores).subspan(first, schedule_.states);
    std::map<Visit, Operand> values;
    for (const ir::Store& store : stores) {
      for_own_elements(store.value, [&](const Visit& visit, const Size& /*place*/, int /*at*/) {
        values.emplace(visit, evaluator_.evaluate(visit, scope));
      });
    }
    for (const ir::Store& store : stores) {
      const State& state = states_.at(store.buffer);
      for_own_elements(store.value, [&](const Visit& visit, const Size& place, int at) {
        scope.block->emplace_back(Store{state.own, at, values.at(visit)});
        if (state.shared) {
          const Size index = state.width * remainder(step, 2) + place;
          scope.block->emplace_back(
              If{place, state.width, {Store{*state.shared, index, values.at(visit)}}});
        }
      });
    }
  }

  /// Does the matmuls and reductions that need nothing from each other.
  void take_stage(const std::vector<Id>& ids, Scope& scope) {
    Block& block = *scope.block;
    std::vector<Name> totals;
    for (const Id id : ids) {
      const Id operand = graph_[id].operands[0];
      const int64_t width = width_of(operand);
      if (reduces(graph_[id].op)) {
        totals.push_back(totals_[id] = evaluator_.accumulators(id, "total", 1, block));
      }
      for_own_elements(operand, [&](const Visit& visit, const Size& place, int /*at*/) {
        const Operand value = evaluator_.evaluate(visit, scope);
        if (reduces(graph_[id].op)) {
          block.emplace_back(Accumulate{totals.back(), 0, value, place, width});
        } else {
          block.emplace_back(If{place, width, {Store{products_.at(id).row, place, value}}});
        }
      });
      if (graph_[id].op == Op::Matmul) {
        block.emplace_back(products_.at(id));
      }
    }
    if (!totals.empty()) {
      combine_in_block(kernel_, totals, {kernel_.threads}, /*everyone=*/true, block);
    }
  }

  std::map<int, std::vector<Id>> stages() const {
    std::map<int, std::vector<Id>> all;
    std::vector<int> depths(graph_.size());
    for (Id id = 0; id < graph_.size(); ++id) {
      for (const Id operand : graph_[id].operands) {
        depths[id] = std::max(depths[id], depths[operand]);
      }
      if (schedule::has_domain(graph_[id])) {
        all[depths[id]++].push_back(id);
      }
    }
    return all;
  }

  void take_step(Block& block) {
    const Size time = schedule_.reversed ? schedule_.steps - 1 - step_ : step_;
    for (size_t buffer = 0; buffer < schedule_.strides.size(); ++buffer) {
      evaluator_.shift(static_cast<int>(buffer), time * schedule_.strides[buffer]);
    }
    Scope scope{&placement_, &block};
    for (const auto& [depth, ids] : stages()) {
      take_stage(ids, scope);
    }
    Block stores;
    for (const ir::Store& store : std::span(program_.stores).subspan(2L * schedule_.states)) {
      for_own_elements(store.value, [&](const Visit& visit, const Size& place, int /*at*/) {
        const Operand value = evaluator_.evaluate(visit, scope);
        If inside{place, width_of(store.value)};
        Scope inner{&placement_, &inside.then};
        evaluator_.write(store, visit.coordinates, value, inner);
        stores.emplace_back(std::move(inside));
      });
    }
    set_states(schedule_.states, step_ + 1, scope);
    block.emplace_back(If{rank_, rows_, {If{wanted_row_, batch_, std::move(stores)}}});
    if (std::ranges::any_of(states_,
                            [](const auto& each) { return each.second.shared.has_value(); })) {
      block.emplace_back(Sync{Sync::With::Block});
    }
    // What comes from memory then arrives during the product.
    std::ranges::stable_partition(block, [&](const Statement& statement) {
      const auto* load = std::get_if<Load>(&statement);
      return load != nullptr && kernel_[load->memory].kind == Kind::Input;
    });
  }

  KernelBuilder& builder_;
  Kernel& kernel_;
  Evaluator& evaluator_;
  const ir::Program& program_;
  const ir::Graph& graph_;
  const schedule::Recurrence& schedule_;
  int cluster_;
  int rows_;
  Size batch_ = schedule::batch_of(graph_);
  /// Coordinates are already in terms of the thread.
  Placement placement_{std::identity(), std::identity(),
                       [this](const Visit& visit) { return recall(visit); }};
  Size rank_;
  Size wanted_row_;
  Size row_;
  Size step_;
  std::map<Id, MultiplyResident> products_;
  std::map<Id, Name> totals_;
  std::map<int, State> states_;  ///< by their buffers
};

}  // namespace

void write_loops(KernelBuilder& builder, const schedule::Recurrence& schedule) {
  RecurrenceLowering(builder, schedule).run();
}

}  // namespace jitfuse::kernel
