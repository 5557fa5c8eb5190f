// A plan's guards in words.

#include "plan/observer.h"
#include "plan/plan.h"
#include "support/debug_stream.h"
#include "support/match.h"

namespace jitfuse {
namespace {

std::string describe(const TensorKind& kind) {
  if (kind.keys.empty()) {
    return "an undefined tensor";
  }
  return jitfuse::str(
      "a ", kind.dtype, " tensor of rank ", kind.rank, " on ", kind.device,
      kind.requires_grad ? " that requires a gradient" : "",
      kind.keys.has(c10::DispatchKey::Conjugate) ? ", lazily conjugated" : "",
      kind.keys.has(c10::DispatchKey::ADInplaceOrView) ? "" : ", made in inference mode",
      kind.is_plain()
          ? ""
          : jitfuse::str(", with ", kind.has_tangent ? "a tangent" : c10::toString(kind.keys)));
}

std::string describe(const IValue& value) {
  if (value.isTensor()) {
    return describe(TensorKind::of(value.toTensor()));
  }
  if (value.isList() || value.isTuple()) {
    return jitfuse::str("a sequence of ", items_of(value).size());
  }
  if (value.isGenericDict()) {
    return jitfuse::str("a dict with the keys ",
                        join(value.toGenericDict(), ", ", [](auto& each) { return each.key(); }));
  }
  return value.isObject() ? value.tagKind() : jitfuse::str(value);
}

std::vector<std::string> describe(const Mode& mode) {
  const auto flag = [](const char* name, bool on) {
    return jitfuse::str(name, on ? " on" : " off");
  };
  return {flag("grad mode", mode.grad),
          flag("inference mode", mode.excluded.has(c10::DispatchKey::AutogradFunctionality)),
          flag("autocast on the GPU", !mode.excluded.has(c10::DispatchKey::AutocastCUDA)),
          flag("autocast on the CPU", !mode.excluded.has(c10::DispatchKey::AutocastCPU)),
          flag("deterministic algorithms", mode.deterministic),
          flag("filling of empty tensors", mode.fills_empty),
          flag("emulation", mode.emulating),
          flag("saving as eager", mode.saves_as_eager),
          jitfuse::str("the default dtype ", mode.default_dtype),
          jitfuse::str("the autocast dtypes ", mode.autocast_dtype_cuda, " and ",
                       mode.autocast_dtype_cpu)};
}

/// What a step needs, and the slot whose value shows why a call has not got it, if one does.
struct Need {
  std::string text;
  int slot = -1;
};

Need need_of(const Step& any, const std::vector<std::string>& names) {
  const auto of = [&](int slot, const std::string& what) {
    return Need{jitfuse::str(names[slot], " to be ", what), slot};
  };
  return match(
      any, [&](const step::ExpectTensor& s) { return of(s.slot, describe(s.kind)); },
      [&](const step::ExpectValue& s) { return of(s.slot, describe(s.value)); },
      [&](const step::ReadNumber& s) { return of(s.slot, s.real ? "a float" : "an int"); },
      [&](const step::Unpack& s) { return of(s.slot, jitfuse::str("a sequence of ", s.count)); },
      [&](const step::ExpectSameTensor& s) {
        return Need{of(s.slot, "the same tensor as " + names[s.other]).text};
      },
      [&](const step::ExpectBytes& s) { return Need{of(s.slot, "unchanged").text}; },
      [&](const step::ExpectDistinct& s) {
        return Need{of(s.slot, "reached in one way only").text};
      },
      [&](const step::ExpectRewritable& s) {
        return Need{
            of(s.slot, s.rewritable ? "neither a view nor a leaf" : "a view or a leaf").text};
      },
      [&](const step::ExpectBareLeaf& s) {
        return Need{of(s.slot, s.bare ? "a leaf without hooks" : "no leaf without hooks").text};
      },
      [&](const step::UnpackDict& s) {
        return of(s.slot, jitfuse::str("a dict with the keys ", join(s.keys)));
      },
      [](const step::ExpectApart& /*s*/) {
        return Need{"the tensors that it writes to overlap no other"};
      },
      [](const step::ExpectCurrentDevice& s) {
        return Need{jitfuse::str("the current device to be ", s.device)};
      },
      [](const step::ExpectNoCapture& s) {
        return Need{jitfuse::str(s.awaited, ", and no CUDA graph to be recorded")};
      },
      [](const step::ExpectSettings& /*s*/) {
        return Need{"the same settings of TF32, cuDNN, cuBLAS and attention"};
      },
      [](const auto& /*never_refuses*/) { return Need{}; });
}

}  // namespace

std::string Plan::objection(const Mode& current, Frame& frame, Registers& registers) const {
  if (current != mode) {
    const std::vector<std::string> needed = describe(mode);
    const std::vector<std::string> given = describe(current);
    const auto [ours, theirs] = std::ranges::mismatch(needed, given);
    return ours != needed.end() ? jitfuse::str("needs ", *ours, ", but the call has ", *theirs)
                                : "needs other dispatch keys excluded";
  }
  const Step* objector = nullptr;
  accepts(current, frame, registers, &objector);
  if (objector == nullptr) {
    return legend.objection(conditions, registers);
  }
  const auto [text, slot] = need_of(*objector, slot_names);
  return text.empty() ? "meets an error in this call"
                      : jitfuse::str("needs ", text,
                                     slot >= 0 ? ", but it is " + describe(frame[slot]) : "");
}

std::vector<std::string> Plan::guards() const {
  std::vector<std::string> all;
  if (!is_backward) {
    all.push_back(join(describe(mode)));
  }
  for (const Check& check : checks) {
    if (Need need = need_of(check.step, slot_names); !need.text.empty()) {
      all.push_back(std::move(need.text));
    }
  }
  for (const ir::Condition& condition : conditions) {
    all.push_back(legend.describe(condition));
  }
  return all;
}

void announce(const Plan& plan, const std::function<std::vector<std::string>()>& objections,
              const Settings& settings) {
  const auto& observer = Observer::current();
  if (!observer && !settings.prints(Dump::guards)) {
    return;
  }
  int number = 0;
  const std::string reason = join(objections(), "\n", [&](const std::string& each) {
    return jitfuse::str("plan ", ++number, ' ', each);
  });
  dump(settings, Dump::guards, plan.is_backward ? "a new backward plan" : "a new plan", [&] {
    return jitfuse::str(reason.empty() ? "It is the first." : reason, "\nIt needs:\n  ",
                        join(plan.guards(), "\n  "));
  });
  if (observer) {
    observer->planned(plan, reason);
  }
}

}  // namespace jitfuse
