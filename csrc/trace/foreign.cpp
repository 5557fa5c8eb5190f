#include "trace/foreign.h"

#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

namespace jitfuse {
namespace {

using aten::supported_if;

constexpr const char* kWaits = "it waits for the device, or its sizes depend on data";

/// Solvers work on the host too, which a graph would not repeat.
bool calls_solver(const std::string& name) {
  static const auto parts = words("linalg_ cholesky triangular_solve geqrf ormqr");
  return std::ranges::any_of(
             parts,
             [&](const std::string& part) { return name.find(part) != std::string::npos; }) &&
         !name.ends_with("_norm");
}

bool is_known_to_wait(const c10::OperatorHandle& handle) {
  const std::string& name = handle.schema().name();
  // `index` has the tag for the sake of masks, for which it calls `nonzero`.
  return calls_solver(name) || handle.hasTag(at::Tag::data_dependent_output) ||
         (handle.hasTag(at::Tag::dynamic_output_shape) && name != "aten::index");
}

/// Sees the operators that this thread calls while it lives.
class WaitDetector : Noncopyable {
 public:
  WaitDetector()
      : callback_(at::addThreadLocalCallback(at::RecordFunctionCallback(&see).needsInputs(true))) {
    has_waited() = false;
  }
  ~WaitDetector() { at::removeCallback(callback_); }

  static bool& has_waited() {
    thread_local bool waited = false;
    return waited;
  }

 private:
  static bool crosses_devices(c10::ArrayRef<const IValue> copied) {
    return copied[0].toTensor().device() != copied[1].toTensor().device();
  }

  static std::unique_ptr<at::ObserverContext> see(const at::RecordFunction& call) {
    const auto name = call.operator_name();
    const auto handle = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
    has_waited() = has_waited() || (handle && is_known_to_wait(*handle)) ||
                   (name && name->name == "aten::copy_" && crosses_devices(call.inputs()));
    return nullptr;
  }

  at::RecordFunctionGuard enabled_{true};
  at::CallbackHandle callback_;
};

void require_step(Recorder& recorder, const Instruction& instruction,
                  const std::vector<Traced>& arguments, const Stack& values) {
  const PlanBuilder& plan = recorder.plan;
  supported_if(!is_known_to_wait(instruction.handle.value()), kWaits);
  supported_if(!plan.experience.cuts_foreign,
               "it has no lowering, and has raised or given other sizes than its plan guessed");
  supported_if(plan.mode.excluded.has_all(c10::autocast_dispatch_keyset),
               "it has no lowering, and autocast is on");
  for (const Traced& argument : arguments) {
    for (const TensorKind& kind : recorder.inputs.kinds_in(argument)) {
      supported_if(kind.is_plain() && (kind.device.is_cuda() || plan.mode.emulating),
                   instruction.obstacle);
    }
  }
  Stack given = values;
  recorder.inputs.stand_ins.substitute(given);
  supported_if(instruction.name.starts_with("aten::") || !at::GradMode::is_enabled() ||
                   std::ranges::none_of(tensors_in(given), &at::Tensor::requires_grad),
               "it is a custom operator, and a gradient flows through it");
  if (!recorder.is_undoable()) {
    throw aten::Unsupported(kCannotBeUndone, aten::Remedy::NewPlan);
  }
}

}  // namespace

std::vector<Traced> trace_foreign(TensorTracer& tensors, Recorder& recorder,
                                  const Instruction& instruction,
                                  const std::vector<Traced>& arguments, Stack& values) {
  require_step(recorder, instruction, arguments, values);
  try {
    const WaitDetector detector;
    // Under this key ATen's random operators raise, and all others run as usual.
    const c10::impl::IncludeDispatchKeyGuard without_draws(c10::DispatchKey::VmapMode);
    ir::Graph& graph = recorder.plan.program.graph;
    const Id first = graph.size();
    std::vector<Traced> results = tensors.trace(instruction, arguments, values);
    supported_if(!WaitDetector::has_waited(), kWaits);
    for (Id id = first; id < graph.size(); ++id) {
      if (graph[id].op == Op::Library) {
        recorder.plan.guesses.push_back({&graph, id});
      }
    }
    return results;
  } catch (const aten::Unsupported& stop) {
    if (stop.remedy != aten::Remedy::Interpret && stop.remedy != aten::Remedy::InterpretOnce) {
      throw;
    }
    throw aten::Unsupported(instruction.obstacle);
  }
}

}  // namespace jitfuse
