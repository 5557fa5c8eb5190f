#include "fusion/fused_forms.h"

#include <algorithm>

#include "ir/precision.h"
#include "ir/simplify.h"

namespace jitfuse::fusion {
namespace {

/// What is added up for the ReLU that gives `result`. Nothing else needs the partial sums.
std::vector<Id> terms_before_relu(const ir::Graph& graph, Id result, const std::vector<int>& uses) {
  const Id last = graph[result].op == Op::Narrow ? graph[result].operands[0] : result;
  const ir::Node& relu = graph[last];
  if (relu.op != Op::Max || (last != result && uses[last] > 1) ||
      graph[relu.operands[1]].op != Op::Constant ||
      graph[relu.operands[1]].constant != ir::Number(0.0)) {
    return {};
  }
  std::vector<Id> terms;
  for (std::vector<Id> pending{relu.operands[0]}; !pending.empty();) {
    const Id id = pending.back();
    const ir::Node& node = graph[id];
    pending.pop_back();
    if (uses[id] == 1 && (node.op == Op::Add || node.op == Op::Narrow || node.op == Op::Widen)) {
      pending.insert(pending.end(), node.operands.begin(), node.operands.end());
    } else {
      terms.push_back(id);
    }
  }
  return terms;
}

bool has_one_for_each_channel(const ir::Graph& graph, Id id, DType dtype) {
  const ir::Node& node = graph[id];
  const ir::Node& source = graph[source_of(graph, id)];
  const DType own = source.op == Op::Widen ? graph[source.operands[0]].dtype : source.dtype;
  return own == dtype && (node.op == Op::Load || node.op == Op::Reindex) &&
         std::ranges::none_of(node.indices, [](const Size& index) {
           return index.mentions([](const ir::Atom& atom) {
             return atom->kind == ir::Atom::Kind::Variable && atom->id != 1;
           });
         });
}

/// These are the kinds for which the forms were measured to win, and to give eager's special
/// values. One for float16 gives NaN in place of an infinity.
bool has_forms(const ir::Graph& graph, const ir::Node& node, const Libraries& libraries,
               const Guards& guards) {
  constexpr int64_t kGrain = 8;  // channels
  const auto* convolution =
      node.op == Op::Library ? std::get_if<ir::Convolution>(&node.library->routine.kind) : nullptr;
  if (convolution == nullptr || node.library->routine.backward || convolution->transposed ||
      convolution->groups != 1 || node.library->order != std::vector{0, 2, 3, 1} ||
      graph[node.operands[0]].dtype != node.dtype) {
    return false;
  }
  const auto [benchmark, deterministic, enabled, tf32] =
      convolution->cudnn.value_or(std::array{false, false, true, true});
  const auto is_round = [&](const Shape& shape) { return guards.hint(shape[1]) % kGrain == 0; };
  return enabled && !deterministic && convolution->dilation == std::vector<int64_t>{1, 1} &&
         is_round(node.shape) &&
         (node.dtype == DType::BF16
              ? is_round(graph[node.operands[0]].shape)
              : node.dtype == DType::F32 && tf32 && libraries.tf32.convolutions);
}

}  // namespace

FusedForms::FusedForms(const ir::Program& program, const std::vector<bool>& in_memory,
                       const Libraries& libraries, const DeviceProperties& device, Guards& guards)
    : copies_(program.graph.size()) {
  const ir::Graph& graph = program.graph;
  const auto has_form = [&](Id id) { return has_forms(graph, graph[id], libraries, guards); };
  if (!libraries.fused_forms || !device.has_warpgroups ||
      std::ranges::none_of(ir::natural_order(graph.size()), has_form)) {
    return;
  }
  const std::vector<int> uses = count_uses(program);
  const std::vector<bool> is_observed = ir::observed_roundings(program);
  for (Id id = 0; id < graph.size(); ++id) {
    const ir::Node& result = graph[id];
    std::vector<Id> terms = in_memory[id] ? terms_before_relu(graph, id, uses) : std::vector<Id>();
    const auto take = [&](const auto& test) -> std::optional<Id> {
      const auto found = std::ranges::find_if(terms, test);
      const auto term = found != terms.end() ? std::optional(*found) : std::nullopt;
      terms.erase(found, term ? found + 1 : found);
      return term;
    };
    const auto convolution = take([&](Id each) {
      return uses[each] == 1 && !is_observed[each] && graph[each].dtype == result.dtype &&
             has_form(each);
    });
    if (!convolution) {
      continue;
    }
    const ir::Node& step = graph[*convolution];
    const bool has_bias = step.operands.size() > 2;
    const auto bias = take(
        [&](Id each) { return !has_bias && has_one_for_each_channel(graph, each, result.dtype); });
    const auto addend = take([&](Id each) {
      const Id source = graph[each].op == Op::Widen ? graph[each].operands[0] : each;
      const auto layout = layout_of(graph[source]);
      return graph[source].dtype == result.dtype && graph[source].shape == step.shape &&
             (layout ? layout->strides == dense_strides(step.shape, step.library->order)
                     : in_memory[source] && preferred_order(graph[source]) == step.library->order);
    });
    // Unlike a plain convolution, ATen does not divide these to suit 32-bit indices.
    if (terms.empty() && (has_bias || bias) && guards.less(product(step.shape), INT32_MAX) &&
        guards.less(product(graph[step.operands[0]].shape), INT32_MAX)) {
      forms_[id] = {*convolution, bias, addend};
      served_.insert(*convolution);
    }
  }
}

Value FusedForms::copy(Id old, Value plain) {
  copies_[old] = plain.id;
  const auto found = forms_.find(old);
  ir::Graph& graph = *plain.graph;
  if (found == forms_.end() || graph[copies_[found->second.convolution]].op != Op::Library) {
    return plain;
  }
  const auto& [convolution, bias, addend] = found->second;
  ir::Node step = graph[copies_[convolution]];
  if (bias) {
    const Shape channels{1, step.shape[1], 1, 1};
    const Value each = reindex({&graph, copies_[*bias]}, channels, axes_of(channels));
    step.operands.push_back(narrow(each, plain.dtype()).id);
  }
  if (addend) {
    step.operands.push_back(narrow({&graph, copies_[*addend]}, plain.dtype()).id);
  }
  ir::LibraryResult fused = *step.library;
  std::get<ir::Convolution>(fused.routine.kind).rectifies = true;
  step.library = std::make_shared<const ir::LibraryResult>(std::move(fused));
  return {&graph, copies_[old] = graph.add(std::move(step))};
}

}  // namespace jitfuse::fusion
