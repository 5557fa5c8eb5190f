#include "trace/tensor_tracer.h"

#include "aten/table.h"
#include "autodiff/reverse.h"
#include "support/error.h"
#include "support/match.h"
#include "trace/nested.h"

namespace jitfuse {

using aten::supported_if;

namespace {

constexpr const char* kScattersAlone = "a scatter into an argument must not work on a copy";

bool holds_complex(const Stack& values) {
  const std::vector<at::Tensor> tensors = tensors_in(values);
  return std::ranges::any_of(values, std::mem_fn(&IValue::isComplexDouble)) ||
         std::ranges::any_of(tensors, std::mem_fn(&at::Tensor::is_complex));
}

/// Whether a lowering takes this argument as it is in the rehearsal, without looking at it.
bool is_option(const c10::Argument& argument) {
  static const std::set<std::string> options = {"dtype", "layout", "cuda_dtype", "memory_format",
                                                "cpu_dtype"};
  return options.contains(argument.name());
}

Traced grouped_as_schema(const c10::FunctionSchema& schema, const ListRef& tensors) {
  const auto is_tensor = [](const c10::Argument& each) {
    return each.type()->kind() == c10::TypeKind::TensorType;
  };
  if (schema.returns().size() == 1) {
    return is_tensor(schema.returns()[0]) ? tensors->items[0] : tensors;
  }
  supported_if(std::ranges::all_of(schema.returns(), is_tensor), "it gives a list among others");
  return tensors;
}

/// Puts memories back as they were, unless it is told that all writes to them have succeeded.
class Transaction : Noncopyable {
 public:
  explicit Transaction(const std::vector<TensorRef>& targets) {
    // One write alone changes nothing when it fails.
    for (size_t at = 0; targets.size() > 1 && at < targets.size(); ++at) {
      saved_.emplace_back(targets[at]->memory, *targets[at]->memory);
    }
  }
  ~Transaction() {
    for (auto& [memory, before] : saved_) {
      before.regions = std::move(memory->regions);
      *memory = std::move(before);
    }
  }
  void commit() { saved_.clear(); }

 private:
  std::vector<std::pair<std::shared_ptr<aten::Memory>, aten::Memory>> saved_;
};

}  // namespace

std::vector<Traced> TensorTracer::trace(const Instruction& instruction, const Results& arguments,
                                        Stack& values) {
  const aten::Entry& entry = *instruction.meaning.entry;
  Attempt attempt{instruction, arguments, values, instruction.meaning.written};
  admit(attempt);
  values.clear();
  const Holders before = attempt.tracked ? Holders(attempt.given) : Holders();
  rehearse_call(attempt, values);
  attempt.kept = before.kept_since(values);
  attempt.rehearsal.saved = attempt.kept.all;
  attempt.rehearsal.remembers = entry.remembers;
  if (!entry.lower) {
    if (instruction.name == "prim::is_nested" && holds_nested(arguments[0])) {
      values[0] = true;
    }
    return {inputs_.constant(values[0])};
  }
  supported_if(entry.takes_complex || !(holds_complex(attempt.given) || holds_complex(values)),
               "it has no lowering for complex numbers");
  offer_services(attempt, values);
  look_at_arguments(attempt);
  try {
    return lower(attempt);
  } catch (const Failure& failure) {
    fail("the lowering of ", instruction.name, " went wrong: ", failure.what());
  }
}

void TensorTracer::offer_services(Attempt& attempt, const Stack& results) {
  aten::Rehearsal& rehearsal = attempt.rehearsal;
  if (device_ && !rehearsal.on_host && attempt.written.empty() && !results.empty() &&
      results[0].isTensor()) {
    rehearsal.keep = [&] { return inputs_.keep(results[0].toTensor().clone()); };
  }
  if (attempt.generator) {
    rehearsal.draw = [this] {
      if (!recorder_.plan.guesses.empty()) {
        throw aten::Unsupported(kCannotBeUndone, aten::Remedy::NewPlan);
      }
      return recorder_.effects.draw(device());
    };
  }
  rehearsal.as_step = std::bind_front(&TensorTracer::as_step, this, std::cref(attempt));
  rehearsal.undefined = [this] { return inputs_.constant(at::Tensor()); };
  rehearsal.scaled = std::bind_front(&Inputs::scaled, &inputs_);
  rehearsal.counted = std::bind_front(&TensorTracer::counted, this);
  if (!recorder_.settings.current().dense && recorder_.plan.experience.coefficient_changes < 2) {
    rehearsal.coefficients = std::bind_front(&CoefficientReader::read, &recorder_.coefficients);
  }
  if (!results.empty() && results[0].isBool() && results[0].toBool() && recorder_.may_assume()) {
    rehearsal.assume_zero = std::bind_front(&PlanBuilder::assume_zero, &recorder_.plan);
  }
  rehearsal.has_coefficients = recorder_.coefficients.relies_on_any();
  rehearsal.bypassed = recorder_.plan.experience.joins_pieces ? nullptr : &recorder_.plan.bypassed;
}

ir::Foreign TensorTracer::as_step(const Attempt& attempt, std::optional<ir::SizeArgument> size) {
  const Instruction& instruction = attempt.instruction;
  supported_if(instruction.handle && attempt.written.empty(), "it writes to an argument");
  const std::function<void(const Traced&)> fix = [&](const Traced& value) {
    match(
        value, [&](const Size& number) { guards_.pin(number); },
        [&](const aten::Real& number) { guards_.pin(number.bits); },
        [&](const ListRef& list) { std::ranges::for_each(list->items, fix); },
        [](const auto& /*guarded*/) {});
  };
  Results fixed = attempt.seen;
  if (size) {
    fixed[size->at] = aten::None{};
  }
  supported_if(
      std::ranges::none_of(fixed, std::bind_front(&PlanBuilder::has_varied, &recorder_.plan)),
      "ATen computes it, and it takes a number that changes");
  std::ranges::for_each(fixed, fix);
  const std::string& name = instruction.schema->name();
  const bool is_custom = !name.starts_with("aten::");
  ir::BoxedCall call{*instruction.handle, with_tensors(attempt.given, [] { return at::Tensor(); }),
                     size};
  for (const at::Tensor& operand : tensors_in(attempt.given)) {
    call.orders.push_back(observe(operand).order());
  }
  return {is_custom ? name : name.substr(name.rfind(':') + 1),
          std::make_shared<const ir::BoxedCall>(std::move(call)), is_custom};
}

std::optional<Size> TensorTracer::counted(const TensorRef& subject, aten::Question question) {
  const auto& [last_subject, last_question, count] = recorder_.reading;
  const Traced last = inputs_.look(aten::Outside{last_subject});
  const auto* tensor = std::get_if<TensorRef>(&last);
  if (tensor == nullptr || *tensor != subject || subject->memory->writes > 0 ||
      !guards_.equal(std::get<Size>(inputs_.look(aten::Outside{last_question})),
                     static_cast<int64_t>(question))) {
    return std::nullopt;
  }
  return std::get<Size>(inputs_.look(aten::Outside{count}));
}

TensorRef TensorTracer::look_on_device(const Traced& tensor, const at::Tensor& value) {
  inputs_.kinds_in(tensor);
  if (!TensorKind::of(value).is_plain() || (!can_fuse(value.device()) && !is_beside_gpu())) {
    throw aten::Unsupported("a tensor is not plain, or not on a GPU", aten::Remedy::Interpret);
  }
  supported_if(can_fuse(value.device()), "a tensor is on the CPU");
  adopt(value.device());
  supported_if(value.device() == device_, "a tensor is on another device");
  TensorRef seen = std::get<TensorRef>(inputs_.look(tensor));
  supported_if(seen->memory && !seen->on_host && !seen->observed.empty() && !seen->nested_rows,
               "a tensor is empty, or kernels cannot read it");
  return seen;
}

void TensorTracer::look_at_arguments(Attempt& attempt) {
  const Instruction& instruction = attempt.instruction;
  const bool is_query = instruction.meaning.entry->role == aten::Entry::Role::Query;
  for (size_t at = 0; at < attempt.arguments.size(); ++at) {
    const IValue& value = attempt.given[at];
    Traced& seen = attempt.seen.emplace_back(attempt.arguments[at]);
    if (is_query || tensors_in({value}).empty()) {
      seen = inputs_.look_deep(seen);
    } else if (value.isTensor()) {
      seen = look_at_tensor(attempt, seen, value.toTensor());
    } else {
      Results items = std::get<ListRef>(inputs_.look(seen))->items;
      for (size_t item = 0; item < items.size(); ++item) {
        const IValue& each = value.toListRef()[item];
        items[item] = each.isTensor() ? look_at_tensor(attempt, items[item], each.toTensor())
                                      : inputs_.look(items[item]);
      }
      seen = aten::list_of(items);
    }
    if (const auto* option = std::get_if<Size>(&seen);
        option && is_option(instruction.schema->arguments()[at])) {
      guards_.pin(*option);
    }
    if (value.isDevice() && value.toDevice().is_cuda() && !value.toDevice().has_index()) {
      recorder_.plan.add(step::ExpectCurrentDevice{device()});
    }
  }
}

Traced TensorTracer::look_at_tensor(const Attempt& attempt, const Traced& tensor,
                                    const at::Tensor& value) {
  if (const auto* traced = std::get_if<TensorRef>(&tensor);
      traced != nullptr && (*traced)->on_host) {
    return tensor;
  }
  if (!attempt.rehearsal.on_host && value.device() == device_) {
    Traced seen = inputs_.look(tensor);
    const aten::Tensor& own = *std::get<TensorRef>(seen);
    if (attempt.tracked && value.requires_grad() && own.memory && !own.observed.empty() &&
        attempt.written.empty() && (own.detached || !own.memory->differentiable)) {
      throw aten::Unsupported("a view requires a gradient, but has no history",
                              aten::Remedy::NewPlan);
    }
    return seen;
  }
  supported_if(value.is_cpu() && std::holds_alternative<aten::Outside>(tensor),
               "an operand is on another device");
  if (value.dim() == 0) {
    return inputs_.read_scalar(tensor);
  }
  supported_if(inputs_.is_constant_tensor(tensor), "an operand is a CPU tensor with axes");
  return inputs_.upload(tensor, device());
}

std::vector<TensorRef> TensorTracer::claim_targets(const Attempt& attempt) {
  std::vector<TensorRef> targets;
  for (const size_t at : attempt.written) {
    targets.push_back(std::get<TensorRef>(attempt.seen[at]));
    supported_if(targets.back()->memory != nullptr,
                 "it writes to a tensor whose dtype or layout kernels do not have");
    if (targets.back()->memory->is_frozen) {
      throw aten::Unsupported("it writes to the memory of a new leaf", aten::Remedy::NewPlan);
    }
    if (!recorder_.plan.guesses.empty() && targets.back()->memory->buffer >= 0) {
      throw aten::Unsupported(kCannotBeUndone, aten::Remedy::NewPlan);
    }
    if (attempt.tracked && attempt.given[at].toTensor().requires_grad()) {
      recorder_.aliasing.require_rewritable(*targets.back());
    }
    recorder_.aliasing.claim(*targets.back());
    aten::Memory& memory = *targets.back()->memory;
    if (recorder_.plan.experience.isolates_scatters && memory.buffer >= 0 && memory.scattered) {
      throw aten::Unsupported(kScattersAlone, aten::Remedy::NewPlan);
    }
    memory.always_joins = recorder_.plan.experience.joins_pieces;
    memory.pastes = targets.back()->offset.mentions([&](const ir::Atom& atom) {
      // An int that is no tensor's size has no least value.
      return atom->kind == ir::Atom::Kind::Symbol && !atom->minimum &&
             recorder_.plan.history.varied[atom->id];
    });
  }
  return targets;
}

std::vector<Traced> TensorTracer::lower(Attempt& attempt) {
  const Instruction& instruction = attempt.instruction;
  const Meaning& meaning = instruction.meaning;
  const std::vector<TensorRef> targets = claim_targets(attempt);
  Transaction transaction(targets);

  const std::string& name = instruction.schema->name();
  const std::vector<aten::Observed>& observed = attempt.rehearsal.results;
  recorder_.plan.program.graph.set_origin(
      {name.substr(name.rfind(':') + 1),
       observed.empty() ? std::vector<int>() : observed[0].order(),
       recorder_.plan.program.graph.size(), instruction.line});
  const Id first_node = recorder_.plan.program.graph.size();
  Results inputs = attempt.seen;
  inputs.resize(inputs.size() - (meaning.in_place ? 0 : meaning.written.size()));
  aten::Call call(std::move(inputs), std::move(attempt.rehearsal), recorder_.plan.program.graph,
                  guards_);
  Traced result = meaning.entry->lower(call);
  if (instruction.role == Role::Foreign) {
    result = grouped_as_schema(*instruction.schema, std::get<ListRef>(result));
  }
  const auto* list = std::get_if<ListRef>(&result);
  Results results = instruction.outputs.size() > 1 ? (*list)->items : Results{result};
  const Results made = results;

  // Only now are the sizes guarded that decide this.
  supported_if(!attempt.is_atens, "under gradients it has no elements, or no derivative");
  supported_if(
      !attempt.tracked || autodiff::can_differentiate(recorder_.plan.program.graph, first_node),
      "its gradient cannot be fused");

  for (size_t at = 0; at < meaning.written.size(); ++at) {
    if (std::get<TensorRef>(results[at]) == targets[at]) {
      continue;  // a dropout that does not train
    }
    supported_if(at == 0 || targets[at]->memory != targets[0]->memory,
                 "two of its results go to the same memory");
    const Value value = call.elements(*std::get<TensorRef>(results[at]));
    if (recorder_.plan.experience.isolates_scatters && has_computed_ &&
        targets[at]->memory->buffer >= 0 && aten::is_scatter(value)) {
      throw aten::Unsupported(kScattersAlone, aten::Remedy::NewPlan);
    }
    call.overwrite(targets[at], cast(value, targets[at]->observed.dtype.value()));
    results[at] = targets[at];
  }
  for (const Traced& each : list != nullptr ? (*list)->items : Results{result}) {
    if (const auto* tensor = std::get_if<TensorRef>(&each);
        tensor != nullptr && (*tensor)->kind == aten::Tensor::Kind::Replayed) {
      supported_if(list == nullptr || recorder_.outputs.has_recipe(*tensor),
                   "it gives several CPU tensors");
      recorder_.outputs.note_recipe(*tensor, instruction, attempt.arguments);
    }
  }
  if (list != nullptr && instruction.outputs.size() == 1) {
    (*list)->type = recorder_.outputs.type_number(instruction.type);
  }
  for (size_t at = 0; at < targets.size(); ++at) {
    targets[at]->memory->saved = {};  // what it saved is gone
    targets[at]->memory->version = observe(attempt.given[attempt.written[at]].toTensor()).version;
  }
  transaction.commit();
  const bool computes = meaning.entry->role == aten::Entry::Role::Compute;
  has_computed_ = has_computed_ || computes;
  if (mode_.grad && computes) {
    if (!attempt.kept.all.empty()) {
      for (const auto& [tensor, mark] : call.marks()) {
        recorder_.plan.savers.insert(mark);
      }
    }
    note_use(attempt.seen, attempt.kept, call.marks());
    note_use(meaning.written.empty() ? results : Results(), attempt.kept, call.marks());
    for (size_t at = 0; at < results.size(); ++at) {
      const auto* own = std::get_if<TensorRef>(&made[at]);
      if (own != nullptr && call.marks().contains(own->get())) {
        note_maker(*std::get<TensorRef>(results[at]), attempt.kept, call.marks().at(own->get()));
      }
    }
  }
  return results;
}

}  // namespace jitfuse
