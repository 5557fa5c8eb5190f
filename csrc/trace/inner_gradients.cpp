#include "trace/inner_gradients.h"

#include <ATen/core/grad_mode.h>

#include "autodiff/inner.h"
#include "autodiff/reverse.h"

namespace jitfuse {
namespace {

using aten::supported_if;

bool is_given(const aten::Tensor& tensor) { return tensor.kind == aten::Tensor::Kind::Given; }

class GradientTracer {
 public:
  GradientTracer(TensorTracer& tensors, Recorder& recorder, const Instruction& instruction)
      : tensors_(tensors), recorder_(recorder), instruction_(instruction) {}

  Traced require(const std::vector<Traced>& arguments, Stack& values) {
    TensorRef tensor = tensors_.look_on_device(arguments[0], values[0].toTensor());
    const bool wanted = std::get<bool>(inputs_.look(arguments[1]));
    inputs_.stand_ins.substitute(values);
    const bool had = values[0].toTensor().requires_grad();
    supported_if(wanted || !had, "it takes `requires_grad` away");
    supported_if(!wanted || !had || is_given(*tensor) || tensor->is_new_leaf ||
                     (tensor->memory->differentiable && !tensor->detached),
                 "it makes a leaf of a view");
    const bool changes = wanted && !had;
    if (changes) {
      supported_if(tensor->kind != aten::Tensor::Kind::View && !tensor->observed.lazy,
                   "it makes a leaf of a view");
      if (is_given(*tensor)) {
        require_bare_leaf(tensor->slot);
        recorder_.aliasing.claim(*tensor);
      }
    }
    rehearse(instruction_, values);
    if (wanted && is_given(*tensor)) {
      recorder_.effects.require_gradient(tensor->slot);
    }
    if (changes) {
      if (is_given(*tensor)) {
        recorder_.aliasing.keep_as_it_is(*tensor);
      }
      aten::Tensor& leaf = *std::const_pointer_cast<aten::Tensor>(tensor);
      leaf.is_new_leaf = true;
      if (plan_.mode.grad) {
        make_leaf(leaf, plan_.guards);
        recorder_.leaves.push_back(tensor);
      }
    }
    return tensor;
  }

  Traced differentiate(const std::vector<Traced>& arguments, Stack& values) {
    supported_if(plan_.mode.grad, instruction_.obstacle);
    const std::vector<TensorRef> outputs = tensors_of(arguments[0], values[0]);
    const std::vector<TensorRef> inputs = tensors_of(arguments[1], values[1]);
    std::vector<TensorRef> incoming = tensors_of(arguments[2], values[2]);
    for (const Traced& flag : std::span(arguments).subspan(3)) {
      inputs_.look(flag);
    }
    const bool differentiable = values[4].toBool();
    const bool retains = values[3].toOptional<bool>().value_or(differentiable);
    supported_if(!outputs.empty() && !inputs.empty(), instruction_.obstacle);
    autodiff::InnerPass pass(graph_, marks_of(outputs), marks_of(inputs));
    supported_if(!pass.has_nested_inputs(), "one of its inputs depends on another");
    require_all_in_plan(inputs, pass);

    inputs_.stand_ins.substitute(values);
    std::set<const void*> storages;
    std::ranges::transform(tensors_in(values), std::inserter(storages, storages.end()), storage_of);
    rehearse(instruction_, values);
    aten::Rehearsal rehearsal;
    for (const at::Tensor& result : tensors_in(values)) {
      supported_if(TensorKind::of(result).is_plain() && storages.insert(storage_of(result)).second,
                   "a gradient is sparse, or shares its memory");
      inputs_.stand_ins.adopt(result);
      rehearsal.results.push_back(observe(result));
    }

    const Id first = graph_.size();
    graph_.set_origin({.name = "grad", .call = first, .line = instruction_.line});
    aten::Call call({aten::list_of(inputs)}, std::move(rehearsal), graph_, plan_.guards);
    incoming.resize(outputs.size());
    std::vector<Value> seeds;
    for (size_t at = 0; at < outputs.size(); ++at) {
      seeds.push_back(seed_of(call, *outputs[at], incoming[at]));
    }
    std::vector<Traced> results;
    for (const Value gradient : run(pass, seeds, differentiable)) {
      const bool exists = !values[0].toListRef()[results.size()].isNone();
      supported_if(exists == (gradient.graph != nullptr) &&
                       (!exists || !call.observed().requires_grad || is_active(gradient)),
                   "eager's graph has a way that ours lacks");
      results.push_back(exists ? Traced(call.fresh(gradient, gradient.shape())) : aten::None{});
    }
    supported_if(!differentiable || autodiff::can_differentiate(graph_, first),
                 "its gradient cannot be fused");
    if (!retains) {
      pass.free(plan_.savers);
    }
    return std::make_shared<aten::List>(
        aten::List{std::move(results), recorder_.outputs.type_number(instruction_.type)});
  }

 private:
  /// Null for each None.
  std::vector<TensorRef> tensors_of(const Traced& list, const IValue& real) {
    std::vector<TensorRef> tensors;
    const Traced seen = inputs_.look(list);
    for (size_t at = 0; real.isList() && at < real.toListRef().size(); ++at) {
      const IValue& value = real.toListRef()[at];
      const Traced item = std::get<ListRef>(seen)->items[at];
      if (value.isNone()) {
        inputs_.look(item);
      }
      tensors.push_back(value.isNone() ? nullptr : tensors_.look_on_device(item, value.toTensor()));
    }
    return tensors;
  }

  std::vector<Id> marks_of(const std::vector<TensorRef>& tensors) {
    return c10::fmap(tensors, [&](const TensorRef& tensor) {
      supported_if(tensor->memory->differentiable && !tensor->detached, instruction_.obstacle);
      supported_if(!is_bypassed(*tensor, plan_.bypassed), "a tensor has been read in pieces");
      return read(*tensor, plan_.guards).id;
    });
  }

  void require_bare_leaf(int slot) {
    const bool bare = is_bare_leaf(plan_[slot].value.toTensor());
    plan_.add(step::ExpectBareLeaf{slot, bare});
    supported_if(bare, "a tensor from outside has a history or a hook, which the engine must run");
  }

  /// Only an input from outside can be reached another way than through the plan.
  void require_all_in_plan(const std::vector<TensorRef>& inputs, const autodiff::InnerPass& pass) {
    bool is_from_outside = false;
    for (const TensorRef& input : inputs) {
      if (is_given(*input) && !input->is_new_leaf) {
        supported_if(input->memory->writes == 0, "it has written to an input from outside");
        require_bare_leaf(input->slot);
        recorder_.aliasing.claim(*input);  // so no other argument is the same tensor
        is_from_outside = true;
      }
    }
    for (const Aliasing::Input& each : recorder_.aliasing.tensors()) {
      const std::optional<Value>& variable = each.tensor->memory->variable;
      if (is_from_outside && variable &&
          std::ranges::binary_search(pass.variables(), variable->id)) {
        require_bare_leaf(each.tensor->slot);
      }
    }
  }

  static Value seed_of(const aten::Call& call, const aten::Tensor& output, const TensorRef& given) {
    const Value value = call.elements(output);
    if (!given) {
      return broadcast(narrow(widen(value).like(1.0), value.dtype()), value.shape());
    }
    supported_if(
        given->observed.dtype == value.dtype() &&
            std::ranges::equal(given->sizes, output.sizes,
                               [&](auto& a, auto& b) { return call.guards().equal(a, b); }),
        "an incoming gradient has another dtype or shape than its output");
    return call.elements(*given);
  }

  std::vector<Value> run(autodiff::InnerPass& pass, const std::vector<Value>& seeds,
                         bool differentiable) {
    try {
      return pass.run(seeds, differentiable, plan_.guards);
    } catch (const autodiff::GraphFreed& error) {
      throw aten::Unsupported(error.what(), aten::Remedy::InterpretOnce);
    }
  }

  TensorTracer& tensors_;
  Recorder& recorder_;
  const Instruction& instruction_;
  Inputs& inputs_ = recorder_.inputs;
  PlanBuilder& plan_ = recorder_.plan;
  ir::Graph& graph_ = plan_.program.graph;
};

}  // namespace

std::vector<Traced> trace_gradient(TensorTracer& tensors, Recorder& recorder,
                                   const Instruction& instruction,
                                   const std::vector<Traced>& arguments, Stack& values) {
  GradientTracer tracer(tensors, recorder, instruction);
  return {instruction.name == "aten::grad" ? tracer.differentiate(arguments, values)
                                           : tracer.require(arguments, values)};
}

}  // namespace jitfuse
